#include <array>
#include <new>

#include "backends/gpu.h"
#include "halofuse/halofuse.h"
#include "halofuse/signature.h"
#include "machine.h"

namespace halofuse::test {
namespace {

using Replays = Machine;

int runs = 0;
bool looks_at_values = false;

// Scales the four floats before its output by its input, and four of workspace too.
void run(const Inputs& inputs, const Outputs& outputs, const Context& context) {
  ++runs;
  if (looks_at_values) can_read_back(context);
  rescale({static_cast<float*>(outputs[0]->data) - 4, DType::float32, {4}}, *inputs[0], 1, context);
  rescale({context.allocate(16), DType::float32, {4}}, *inputs[0], 1, context);
}

struct alignas(64) Block {
  std::array<float, 16> at = {1, 1, 1, 1, 1, 1, 1, 1};
};

struct Caller {
  Caller() {
    signature.prepare = [](const Request&) { return Prepared{1, {}, 0, run}; };
    Request request(signature);
    request.device = context.device = Device::cuda;
    prepared = request.prepare();
  }

  // Checks the results, and returns how often the operator itself has run so far.
  int call(float factor, int place = 4, const Dims& shape = {4}) {
    Block& values = blocks.at(used++);
    Block& workspace = blocks.at(used++);
    Block& factors = blocks.at(used++);
    factors.at[0] = factor;
    context.allocate = [&](std::size_t) { return has_memory ? workspace.at.data() : nullptr; };
    prepared.run({InputView(factors.at.data(), DType::float32, {})},
                 {OutputView(&values.at.at(place), DType::float32, shape)}, context);
    EXPECT_EQ(values.at[place - 4], factor);
    EXPECT_EQ(values.at[place], 1);
    EXPECT_EQ(workspace.at[3], factor);
    return runs;
  }

  Signature signature;
  Prepared prepared;
  Context context;
  std::array<Block, 24> blocks;
  std::size_t used = 0;
  bool has_memory = true;
};

TEST_F(Replays, FromTheThirdRunOnOnlyAnotherKindOfCallReachesTheOperator) {
  process([] {
    Caller caller;
    EXPECT_EQ(caller.call(2), 1);
    EXPECT_EQ(caller.call(3), 2);
    EXPECT_EQ(caller.call(4), 2);
    EXPECT_EQ(caller.call(5, 5), 3);
    EXPECT_EQ(caller.call(6, 4, {3}), 4);
    EXPECT_EQ(caller.call(7), 4);
    caller.has_memory = false;
    EXPECT_THROW(caller.call(8), std::bad_alloc);
    caller.has_memory = caller.context.general_kernels = true;
    EXPECT_EQ(caller.call(9), 5);
  });
}

TEST_F(Replays, ARunThatMayLookAtValuesIsNotRepeated) {
  process([] {
    Caller caller;
    looks_at_values = true;
    for (const float factor : {2.0F, 3.0F, 4.0F}) {
      const int before = runs;
      EXPECT_GT(caller.call(factor), before);
    }
  });
}

}  // namespace
}  // namespace halofuse::test
