// Lets a prepared call repeat its launches on a GPU, without its checks, choices and grids.
//
// Those follow from the views' layouts and alignments alone, and a kernel's parameters hold no
// addresses. So the second run is rehearsed on made-up addresses, each of which names its tensor or
// its block of workspace, and runs like it only put the real ones in their place.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "backends/rehearsal.h"
#include "halofuse/signature.h"

namespace halofuse {
namespace {

using Run = decltype(Prepared::run);

// No operator may tell greater alignments apart.
constexpr std::uint64_t kAlignment = 64;
// A made-up address has the number of its source above this bit, so the host faults on any.
constexpr int kOffsetBits = 48;

std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

void* address_at(std::uint64_t number) {
  return reinterpret_cast<void*>(static_cast<std::uintptr_t>(number));  // NOLINT(*-int-to-ptr)
}

// Gives `note` each number that the launches may depend on.
template <class Note>
void describe(const Inputs& inputs, const Outputs& outputs, const Context& context, Note&& note) {
  const auto each = [&](const auto& views) {
    note(views.size());
    for (const auto& view : views) {
      if (!view) continue;
      note(&view - views.data(), view->dtype, view->shape.rank(), view->strides.rank(),
           view->data == nullptr ? kAlignment : number_of(view->data) % kAlignment);
      for (const std::int64_t size : view->shape) note(size);
      for (const std::int64_t stride : view->strides) note(stride);
    }
    note(-1);
  };
  note(context.device, context.device_index, context.general_kernels);
  each(inputs);
  each(outputs);
}

class Recording {
 public:
  // Throws as the run would, or Rehearsal::Spoiled.
  Recording(const Run& run, Inputs inputs, Outputs outputs, Context context) {
    describe(inputs, outputs, context,
             [&](auto... numbers) { (key_.push_back(static_cast<std::int64_t>(numbers)), ...); });
    std::uint64_t sources = 0;
    const auto made_up = [&](const void* real) {
      return address_at((++sources << kOffsetBits) + number_of(real) % kAlignment);
    };
    const auto disguise = [&](auto& views) {
      for (auto& view : views) {
        if (view && view->data != nullptr) view->data = made_up(view->data);
      }
    };
    disguise(inputs);
    disguise(outputs);
    context.allocate = [&](std::size_t bytes) {
      workspace_.push_back(bytes);
      return made_up(nullptr);
    };
    Rehearsal rehearsal;
    run(inputs, outputs, context);
    launches_ = std::move(rehearsal.launches);
  }

  bool fits(const Inputs& inputs, const Outputs& outputs, const Context& context) const {
    std::size_t next = 0;
    bool is_same = true;
    const auto compare = [&](std::int64_t number) {
      is_same = is_same && next < key_.size() && key_[next] == number;
      ++next;
    };
    describe(inputs, outputs, context,
             [&](auto... numbers) { (compare(static_cast<std::int64_t>(numbers)), ...); });
    return is_same;
  }

  void replay(const Inputs& inputs, const Outputs& outputs, const Context& context) const {
    std::vector<std::uint64_t> sources;
    sources.reserve(1 + inputs.size() + outputs.size() + workspace_.size());
    sources.push_back(0);  // for null
    const auto add = [&](const auto& views) {
      for (const auto& view : views) {
        if (view && view->data != nullptr) sources.push_back(number_of(view->data) & -kAlignment);
      }
    };
    add(inputs);
    add(outputs);
    for (const std::size_t bytes : workspace_) {
      if (sources.emplace_back(number_of(context.allocate(bytes))) == 0) throw std::bad_alloc();
    }

    for (const Rehearsal::Noted& launch : launches_) {
      Buffers buffers;
      std::ranges::transform(launch.buffers.at, buffers.at, [&](const std::uint8_t* made_up) {
        // To the nearest, since a negative stride leads below a tensor's address.
        const std::uint64_t source = ((number_of(made_up) >> (kOffsetBits - 1)) + 1) / 2;
        const std::uint64_t offset = number_of(made_up) - (source << kOffsetBits);
        return static_cast<std::uint8_t*>(address_at(sources.at(source) + offset));
      });
      launch.kernel.start(launch.grid, launch.parameters.data(), buffers, context.stream);
    }
  }

 private:
  std::vector<std::int64_t> key_;
  std::vector<std::size_t> workspace_;
  std::vector<Rehearsal::Noted> launches_;
};

// It keeps one recording for good, so threads need no lock. Any other run is an ordinary one.
class Replayer {
 public:
  explicit Replayer(Run run) : run_(std::move(run)) {}
  ~Replayer() { delete recording_.load(); }
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;

  void run(const Inputs& inputs, const Outputs& outputs, const Context& context) {
    const bool is_usual = (context.device == Device::cuda || context.device == Device::hip) &&
                          context.allocate && context.explanation == nullptr;
    const Recording* recording = is_usual ? recording_.load() : nullptr;
    // Many are run only once, and a first run may have to look at its images.
    if (is_usual && recording == nullptr && has_run_.exchange(true))
      recording = record(inputs, outputs, context);
    if (recording == nullptr || !recording->fits(inputs, outputs, context))
      return run_(inputs, outputs, context);
    recording->replay(inputs, outputs, context);
  }

 private:
  const Recording* record(const Inputs& inputs, const Outputs& outputs, const Context& context) {
    try {
      auto made = std::make_unique<const Recording>(run_, inputs, outputs, context);
      const Recording* other = nullptr;
      return recording_.compare_exchange_strong(other, made.get()) ? made.release() : other;
    } catch (const Rehearsal::Spoiled&) {
      return nullptr;
    }
  }

  Run run_;
  std::atomic<bool> has_run_ = false;
  std::atomic<const Recording*> recording_ = nullptr;
};

}  // namespace

Prepared Request::prepare() const {
  Prepared prepared = signature->prepare(*this);
  if (sizeof(void*) < sizeof(std::uint64_t) || device == Device::cpu) return prepared;
  prepared.run = [replayer = std::make_shared<Replayer>(std::move(prepared.run))](
                     const Inputs& inputs, const Outputs& outputs, const Context& context) {
    replayer->run(inputs, outputs, context);
  };
  return prepared;
}

}  // namespace halofuse
