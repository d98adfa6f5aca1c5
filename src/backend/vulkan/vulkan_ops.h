#pragma once

#include <memory>

#include "backend/vulkan/products.h"
#include "backend/vulkan/transfers.h"

namespace sluice::vulkan {

// What the operations of one GPU work with, in the order in which it is made.
struct Machine {
  Machine(const Context& context, const std::filesystem::path& notes_folder)
      : queues(context), transfers(queues), dispatcher(queues, notes_folder), products(context, dispatcher) {}
  ~Machine() { queues.settle(); }

  Queues queues;
  Transfers transfers;
  Dispatcher dispatcher;
  Products products;
};

// Rows that a mixer takes at once. On a small GPU, more would only make its buffers larger and a cancellation slower.
inline int slice_rows(const Adapter& adapter) { return adapter.shares_memory() ? 512 : 2048; }

void scale_rows(Dispatcher& dispatcher, Rows in, float factor, Rows out, Write write);

std::unique_ptr<Ops> make_ops(Machine& machine);
std::unique_ptr<EncoderOps> make_encoder_ops(Machine& machine);

}  // namespace sluice::vulkan
