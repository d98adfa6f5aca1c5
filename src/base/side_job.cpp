#include "base/side_job.h"

#include <utility>

namespace sluice {
namespace {

thread_local SideJob* latest_job = nullptr;

}  // namespace

SideJob::SideJob(std::function<void()> job) : job_(std::move(job)), earlier_(std::exchange(latest_job, this)) {}

SideJob::~SideJob() { latest_job = earlier_; }

void SideJob::call() {
  SideJob* own = latest_job;
  if (!own) return;
  own->is_being_called_ = true;
  try {
    own->job_();
  } catch (...) {
    own->is_being_called_ = false;
    throw;
  }
  own->is_being_called_ = false;
}

bool SideJob::is_being_called() { return latest_job && latest_job->is_being_called_; }

}  // namespace sluice
