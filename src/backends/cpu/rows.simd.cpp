// The loops that convert a row, for every dtype. They are too large for each kernel to have a copy.
#include "backends/cpu/rows.h"

namespace halofuse::HALOFUSE_INSTRUCTION_SET {

template <class Real>
template <int Stride, int Channels, int Apart, class Stored, class Visit>
HF_FUNCTION bool Rows<Real>::for_each_if(Stored* __restrict line, const Visit& visit) const {
  if (layout_.column != Stride || channels_ != Channels ||
      (Channels > 1 && layout_.channel != Apart))
    return false;
  for (int i = 0, pixels = pixels_; i < pixels; ++i) {
    for (int channel = 0; channel < Channels; ++channel)
      visit(line[i * Stride + channel * Apart], i * Channels + channel);
  }
  return true;
}

// Calls visit(element, its flat index). Loops are vectorised only if their strides are constants,
// which those of RGB and RGBA are in the commonest dtypes.
template <class Real>
template <class Stored, class Visit>
HF_FUNCTION void Rows<Real>::for_each(Stored* __restrict line, const Visit& visit) const {
  const int pixels = pixels_;
  const int channels = channels_;
  const int64_t stride = layout_.column;
  if (flat_) {
    for (int i = 0; i < pixels * channels; ++i) visit(line[i], i);
    return;
  }
  if constexpr (std::is_same_v<Real, float> && std::is_const_v<Stored> &&
                (sizeof(Stored) == 1 || std::is_same_v<Stored, const float>)) {
    if (for_each_if<3, 1, 0>(line, visit) || for_each_if<4, 1, 0>(line, visit) ||
        for_each_if<1, 3, 0>(line, visit) || for_each_if<4, 3, 0>(line, visit) ||
        for_each_if<4, 3, 1>(line, visit))
      return;
  }
  for (int channel = 0; channel < channels; ++channel, line += layout_.channel) {
    for (int i = 0; i < pixels; ++i) visit(line[i * stride], i * channels + channel);
  }
}

template <class Real>
void Rows<Real>::convert(int row, Real* __restrict values) const {
  with_format(layout_.type, [&]<class Format>(Format) {
    for_each(at<const typename Format::Stored>(row),
             [values](auto stored, int i) { values[i] = Format::template decode<Real>(stored); });
  });
}

template <class Real>
void Rows<Real>::store(int row, const Real* values) const {
  with_floating_format(layout_.type, [&]<class Format>(Format) {
    for_each(at<typename Format::Stored>(row),
             [values](auto& stored, int i) { stored = Format::encode(values[i]); });
  });
}

template class Rows<float>;
template class Rows<double>;

}  // namespace halofuse::HALOFUSE_INSTRUCTION_SET
