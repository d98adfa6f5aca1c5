#include "engine/schedule/sampler.h"

#include <cmath>
#include <map>

#include "base/ranking.h"
#include "support/unit.h"

namespace sluice {
namespace {

const std::vector<float> kLogits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};

constexpr int kDraws = 8000;

using Counts = std::map<int, int>;

Counts distribution(const SamplingSettings& settings, const std::vector<float>& logits = kLogits) {
  Sampler sampler(settings, {});
  Counts counts;
  for (int i = 0; i < kDraws; ++i) ++counts[sampler.sample(logits)];
  return counts;
}

void expect_distribution(const Counts& actual, const std::map<int, double>& weights) {
  double total = 0;
  for (const auto& [id, weight] : weights) total += weight;
  ASSERT_EQ(actual.size(), weights.size());
  for (const auto& [id, count] : actual) {
    const double expected = kDraws * weights.at(id) / total;
    EXPECT_NEAR(count, expected, 4 * std::sqrt(expected)) << id;
  }
}

TEST(Sampler, CutsAndRenormalises) {
  expect_distribution(distribution({}), {{0, 1}, {1, 4}, {2, 2}, {3, 3}});
  expect_distribution(distribution({.temperature = 0}), {{1, 1}});
  expect_distribution(distribution({.temperature = 1e-30F}), {{1, 1}});
  expect_distribution(distribution({.temperature = 0.5F}), {{0, 1}, {1, 16}, {2, 4}, {3, 9}});
  expect_distribution(distribution({.top_k = 2}), {{1, 4}, {3, 3}});
  expect_distribution(distribution({.top_k = 99, .top_p = 0.75F}), {{1, 4}, {3, 3}, {2, 2}});
  expect_distribution(distribution({.top_p = 0}), {{1, 1}});
  expect_distribution(distribution({.min_p = 0.6F}), {{1, 4}, {3, 3}});
  expect_distribution(distribution({.min_p = 1}), {{1, 1}});
}

TEST(Sampler, TopPSeesWhatTemperatureAndTopKLeave) {
  expect_distribution(distribution({.top_k = 3, .top_p = 0.75F}), {{1, 4}, {3, 3}});
  expect_distribution(distribution({.temperature = 0.5F, .top_p = 0.75F}), {{1, 16}, {3, 9}});
}

TEST(Sampler, KeepsThousandsOfTokensWhenTheyAreEquallyLikely) {
  const std::vector<float> flat(3000, 1);
  EXPECT_NEAR(distribution({.top_p = 0.5F}, flat).rbegin()->first, 1497, 2);
  EXPECT_NEAR(distribution({.top_k = 1100}, flat).rbegin()->first, 1097, 2);
  EXPECT_EQ(distribution({.top_k = 1100, .top_p = 0.5F}, flat).rbegin()->first, 549);
  EXPECT_NEAR(distribution({}, flat).rbegin()->first, 2997, 2);
}

// The cuts are made here as transformers makes them, on a sorted list. Draws are counted in runs of ten ranks.
TEST(Sampler, DrawsFromALargeVocabularyAsIfItWereSorted) {
  std::mt19937 random(3);
  std::vector<float> logits(2500);
  for (float& logit : logits)
    logit = random() % 7 == 0 ? -INFINITY : std::round(std::normal_distribution<float>(0, 8)(random)) / 8;
  const std::vector<Ranked> ranked = find_largest(logits, logits.size());
  for (const SamplingSettings& settings :
       std::vector<SamplingSettings>{{.top_p = 0.2F},
                                     {.temperature = 0.7F, .top_p = 0.6F},
                                     {.top_k = 300},
                                     {.top_k = 300, .top_p = 0.5F},
                                     {.temperature = 3, .top_k = 1100},
                                     {.temperature = 3, .top_k = 1100, .top_p = 0.9F},
                                     {.top_k = 1200, .top_p = 0.6F, .min_p = 0.05F},
                                     {.top_p = 0.9F, .min_p = 0.1F}}) {
    const auto weight = [&](int rank) {
      return std::exp((ranked[rank].value - ranked[0].value) / settings.temperature);
    };
    const int ranks = settings.top_k > 0 ? settings.top_k : static_cast<int>(ranked.size());
    double total = 0, sum = 0;
    for (int rank = 0; rank < ranks; ++rank) total += weight(rank);
    std::map<int, double> expected;
    std::map<int, int> run_of_token;
    for (int rank = 0; rank < ranks && sum < settings.top_p * total && weight(rank) >= settings.min_p; ++rank) {
      sum += weight(rank);
      expected[run_of_token[ranked[rank].id] = rank / 10] += weight(rank);
    }
    Counts runs;
    for (const auto& [token, count] : distribution(settings, logits)) runs[run_of_token.at(token)] += count;
    expect_distribution(runs, expected);
  }
}

TEST(Sampler, PenalisesThePromptOnlyForRepetition) {
  Counts counts;
  for (uint64_t seed = 0; seed < kDraws; ++seed) {
    Sampler sampler({.presence_penalty = 0.5F, .frequency_penalty = 0.25F, .repetition_penalty = 2, .seed = seed},
                    std::vector<int32_t>{0, 1});
    for (int i = 0; i < 2; ++i) ASSERT_EQ(sampler.sample(std::vector<float>{0, 0, 1000, 0}), 2);
    ++counts[sampler.sample(std::vector<float>{2, -1, 3, 1})];
  }
  expect_distribution(counts,
                      {{0, std::exp(1)}, {1, std::exp(-2)}, {2, std::exp(1.5 - 0.5 - 2 * 0.25)}, {3, std::exp(1)}});
}

TEST(Sampler, DrawsFollowTheDistributionAndTheSeed) {
  Sampler sampler({.seed = 5}, {});
  Sampler twin({.seed = 5}, {});
  std::vector<double> counts(4);
  for (int i = 0; i < kDraws; ++i) {
    const int32_t token = sampler.sample(kLogits);
    ASSERT_EQ(twin.sample(kLogits), token);
    ++counts[token];
  }
  double chi_squared = 0;
  for (int id = 0; id < 4; ++id)
    chi_squared += std::pow(counts[id] - kDraws * std::exp(kLogits[id]), 2) / (kDraws * std::exp(kLogits[id]));
  EXPECT_LT(chi_squared, 16.3);  // Passed with probability 0.999 at three degrees of freedom.
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (const float temperature : {0.0F, 1.0F}) {
    EXPECT_TRUE(fails_with("not finite", [&] { distribution({.temperature = temperature}, {NAN, NAN}); }));
    EXPECT_TRUE(fails_with("not finite", [&] { distribution({.temperature = temperature}, {1, INFINITY}); }));
  }
  EXPECT_TRUE(fails_with("not finite", [&] { distribution({.min_p = 0.5F}, {1, NAN, 2}); }));
}

}  // namespace
}  // namespace sluice
