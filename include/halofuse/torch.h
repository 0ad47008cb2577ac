// The image operators on LibTorch's tensors, with autograd, on torch's current stream, allocator
// and threads. The library itself does not compile this header, so it suits any LibTorch from 2.1
// on.
//
// Each function is the Python one of its name, and throws the errors of error.h. There are first
// derivatives only, and none of a mask or a data range.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "halofuse/filter.h"
#include "halofuse/lncc.h"
#include "halofuse/psnr.h"
#include "halofuse/ssim.h"
#include "halofuse/torch/call.h"

namespace halofuse::torch {

/// A shape that looks like (H, W, C) or (N, H, W, C) is refused, unless this or `channels_last`
/// says how to read it.
struct ChannelsFirst {
  bool channels_first = false;
};

/// Tensors that are left undefined are absent. See `SsimInputs` for their shapes.
struct MetricTensors : ChannelsFirst {
  at::Tensor mask;
  /// In place of `data_range`.
  at::Tensor data_ranges;
};

struct SsimOptions : halofuse::SsimOptions, MetricTensors {};

struct MsSsimOptions : SsimOptions, Scales {};

struct LossOptions : SsimOptions {
  double ssim_weight = 0.2;
  at::Tensor pixel_weight;
  at::Tensor adjusted;
  /// Whether `Loss` has these.
  bool return_terms = false;
  bool return_map = false;
  at::Tensor alpha, target_alpha, background, color_matrix, color_offset;
  /// In place of the last three, so that nothing is copied to a device.
  ColorNumbers numbers;
  /// Makes the structural term that of `SsimPlan::ms_ssim_loss`.
  std::optional<Scales> multiscale;
  /// For `l1_ssim_loss_and_grad`: the tensors that get gradients. By default x, and any `adjusted`.
  std::vector<std::string> wrt;
};

struct LnccOptions : halofuse::LnccOptions, ChannelsFirst {
  at::Tensor mask;
  at::Tensor pixel_weight;
};

struct PsnrOptions : halofuse::PsnrOptions, MetricTensors {};

struct FilterOptions : ChannelsFirst {
  Padding padding = Padding::reflect;
  bool channels_last = false;
};

/// What was not asked for is undefined. Only `loss` can have a history.
struct Loss {
  at::Tensor loss, l1, ssim, map;
  at::Tensor grad_x{}, grad_adjusted{}, grad_y{}, grad_pixel_weight{};
  at::Tensor grad_alpha{}, grad_background{}, grad_color_matrix{}, grad_color_offset{};
};

namespace detail {

template <class Options>
void check_channels(std::string_view op, const at::Tensor& x, const Options& options,
                    int rank = 2) {
  if (options.channels_first || options.channels_last || x.dim() <= rank) return;
  const std::int64_t channels = x.size(-1 - rank), height = x.size(-2), width = x.size(-1);
  check<ValueError>(channels <= 4 || (width > 4 && std::min(channels, height) <= 4 * width), op,
                    "channels_last or channels_first must be set for the shape ", x.sizes(),
                    ", which would be read as ", channels, " channels, ", width, " pixels wide");
}

inline Tensors images_of(std::string_view op, const at::Tensor& x, const at::Tensor& y,
                         const SsimOptions& options, const LossOptions& loss = {}) {
  Tensors inputs = in_order(op, ssim_signature(),
                            {{"x", x},
                             {"y", y},
                             {"mask", options.mask},
                             {"data_range", options.data_ranges},
                             {"pixel_weight", loss.pixel_weight},
                             {"adjusted", loss.adjusted},
                             {"alpha", loss.alpha},
                             {"target_alpha", loss.target_alpha},
                             {"background", loss.background},
                             {"color_matrix", loss.color_matrix},
                             {"color_offset", loss.color_offset}});
  check_channels(op, x, options, options.volumes ? 3 : 2);
  return inputs;
}

inline void set_scales(Request& request, const Scales& scales) {
  request.option("weights") = scales.weights;
  request.option("pads_odd_sides") = scales.pads_odd_sides;
  request.option("halve") = std::vector<std::int64_t>(scales.halve.begin(), scales.halve.end());
}

inline Request loss_request(const LossOptions& options) {
  Request request = ssim_request(options);
  request.option("ssim_weight") = options.ssim_weight;
  request.option("return_terms") = options.return_terms;
  request.option("return_map") = options.return_map;
  request.option("background") = options.numbers.background;
  request.option("color_matrix") = options.numbers.color_matrix;
  request.option("color_offset") = options.numbers.color_offset;
  if (options.multiscale) set_scales(request, *options.multiscale);
  return request;
}

inline std::vector<std::int64_t> wanted_by(std::string_view op, const LossOptions& options,
                                           const Tensors& inputs) {
  const std::vector<TensorParameter>& parameters = ssim_signature().tensors;
  std::vector<std::string> wrt = options.wrt;
  if (wrt.empty()) wrt = {"x"};
  if (options.wrt.empty() && options.adjusted.defined()) wrt.emplace_back("adjusted");
  std::vector<std::int64_t> wanted(inputs.size());
  for (const std::string& name : wrt) {
    const auto found = std::find_if(parameters.begin(), parameters.end(),
                                    [&](const auto& tensor) { return tensor.name == name; });
    const std::size_t at = found - parameters.begin();
    check<ValueError>(found != parameters.end() && found->has_gradient && inputs[at].defined(), op,
                      "wrt must name tensors that are given and can have a gradient; got ", name);
    wanted[at] = 1;
  }
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (wanted[at] == 0) check_constant(op, parameters[at].name, inputs[at]);
  }
  return wanted;
}

inline at::Tensor correlated(std::string_view op, const at::Tensor& x, const at::Tensor& y,
                             const LnccOptions& options, bool is_loss) {
  const Tensors inputs = in_order(
      op, lncc_signature(),
      {{"x", x}, {"y", y}, {"mask", options.mask}, {"pixel_weight", options.pixel_weight}});
  check_channels(op, x, options, options.volumes ? 3 : 2);
  Request request = lncc_request(options);
  request.option("is_loss") = is_loss;
  return evaluate(op, std::move(request), inputs).front();
}

inline at::Tensor filtered(std::string_view op, Request request, const at::Tensor& x,
                           const FilterOptions& options, int rank = 2) {
  const Tensors inputs = in_order(op, filter_signature(), {{"x", x}});
  check_channels(op, x, options, rank);
  request.option("spatial_dims") = std::int64_t{rank};
  request.option("padding") = static_cast<std::int64_t>(options.padding);
  request.option("channels_last") = options.channels_last;
  return evaluate(op, std::move(request), inputs).front();
}

}  // namespace detail

inline at::Tensor ssim(const at::Tensor& x, const at::Tensor& y, const SsimOptions& options = {}) {
  const std::string_view op = options.volumes ? "ssim3d" : "ssim";
  return detail::evaluate(op, ssim_request(options), detail::images_of(op, x, y, options)).front();
}

inline at::Tensor ssim3d(const at::Tensor& x, const at::Tensor& y, SsimOptions options = {}) {
  options.volumes = true;
  return ssim(x, y, options);
}

inline at::Tensor ms_ssim(const at::Tensor& x, const at::Tensor& y,
                          const MsSsimOptions& options = {}) {
  Request request = ssim_request(options);
  detail::set_scales(request, options);
  return detail::evaluate("ms_ssim", request, detail::images_of("ms_ssim", x, y, options)).front();
}

/// The loss, with any terms and map that the options ask for.
inline Loss l1_ssim_loss_in_full(const at::Tensor& x, const at::Tensor& y,
                                 const LossOptions& options = {}) {
  const std::string_view op = "l1_ssim_loss";
  const detail::Tensors outputs = detail::evaluate(op, detail::loss_request(options),
                                                   detail::images_of(op, x, y, options, options));
  return {outputs[0], outputs[1], outputs[2], outputs[3]};
}

inline at::Tensor l1_ssim_loss(const at::Tensor& x, const at::Tensor& y,
                               const LossOptions& options = {}) {
  return l1_ssim_loss_in_full(x, y, options).loss;
}

/// With no history, and the gradients of `scale * loss` that `LossOptions::wrt` names. Go on with
/// `x.backward(grad_x)`.
inline Loss l1_ssim_loss_and_grad(const at::Tensor& x, const at::Tensor& y,
                                  const LossOptions& options = {}, double scale = 1) {
  const std::string_view op = "l1_ssim_loss_and_grad";
  detail::check<ValueError>(options.reduction == Reduction::mean, op, "reduction must be the mean");
  const Signature& signature = ssim_signature();
  detail::Tensors inputs = detail::images_of(op, x, y, options, options);
  Request request = detail::for_pass(*signature.with_gradients, detail::loss_request(options),
                                     detail::wanted_by(op, options, inputs));
  request.option("scale") = scale;
  inputs.emplace_back();
  const detail::Tensors out = detail::run(detail::prepare(request, inputs), inputs);
  const auto gradient = [&](std::string_view name) {
    const std::size_t at = signature.tensor(name);
    const at::Tensor& terms = out[signature.outputs + at];
    if (!terms.defined()) return terms;
    // That of a tensor which is broadcast was written for every pixel.
    return terms.sum_to_size(inputs[at].sizes()).to(inputs[at].scalar_type());
  };
  return {out[0],
          out[1],
          out[2],
          out[3],
          gradient("x"),
          gradient("adjusted"),
          gradient("y"),
          gradient("pixel_weight"),
          gradient("alpha"),
          gradient("background"),
          gradient("color_matrix"),
          gradient("color_offset")};
}

inline at::Tensor lncc(const at::Tensor& x, const at::Tensor& y, const LnccOptions& options = {}) {
  return detail::correlated(options.volumes ? "lncc3d" : "lncc", x, y, options, false);
}

inline at::Tensor lncc3d(const at::Tensor& x, const at::Tensor& y, LnccOptions options = {}) {
  options.volumes = true;
  return lncc(x, y, options);
}

/// 1 - lncc, as Python's `nn.LNCCLoss`.
inline at::Tensor lncc_loss(const at::Tensor& x, const at::Tensor& y,
                            const LnccOptions& options = {}) {
  return detail::correlated("lncc_loss", x, y, options, true);
}

inline at::Tensor psnr(const at::Tensor& x, const at::Tensor& y, const PsnrOptions& options = {}) {
  const detail::Tensors inputs = detail::in_order(
      "psnr", psnr_signature(),
      {{"x", x}, {"y", y}, {"mask", options.mask}, {"data_range", options.data_ranges}});
  const int rank = options.volumes ? 3 : 2;
  if (options.reduction == Reduction::channel) detail::check_channels("psnr", x, options, rank);
  Request request(psnr_signature());
  request.option("spatial_dims") = std::int64_t{rank};
  if (const std::optional<Clamp>& clamp = options.clamp) {
    request.option("clamp") =
        clamp->high ? std::vector{clamp->low, *clamp->high} : std::vector{clamp->low};
  }
  if (options.data_range) request.option("data_range") = *options.data_range;
  request.option("reduction") = static_cast<std::int64_t>(options.reduction);
  request.option("channels_last") = options.channels_last;
  return detail::evaluate("psnr", std::move(request), inputs).front();
}

/// The same Gaussian along both axes, unless `along_x` is given.
inline at::Tensor gaussian_blur(const at::Tensor& x, const Gaussian& gaussian = {},
                                const FilterOptions& options = {},
                                const std::optional<Gaussian>& along_x = std::nullopt) {
  const Gaussian across = along_x.value_or(gaussian);
  Request request(filter_signature());
  request.option("sigma_y") = gaussian.sigma;
  request.option("sigma_x") = across.sigma;
  if (gaussian.window) request.option("size_y") = *gaussian.window;
  if (across.window) request.option("size_x") = *across.window;
  return detail::filtered("gaussian_blur", std::move(request), x, options);
}

inline at::Tensor separable_filter(const at::Tensor& x, const std::vector<double>& taps_y,
                                   const std::vector<double>& taps_x,
                                   const FilterOptions& options = {}) {
  Request request(filter_signature());
  request.option("taps_y") = taps_y;
  request.option("taps_x") = taps_x;
  return detail::filtered("separable_filter", std::move(request), x, options);
}

/// Of volumes, with a Gaussian for each axis: z, y and x.
inline at::Tensor gaussian_blur3d(const at::Tensor& x, const Gaussian& along_z,
                                  const Gaussian& along_y, const Gaussian& along_x,
                                  const FilterOptions& options = {}) {
  Request request(filter_signature());
  const auto set = [&](std::string_view sigma, std::string_view size, const Gaussian& gaussian) {
    request.option(sigma) = gaussian.sigma;
    if (gaussian.window) request.option(size) = *gaussian.window;
  };
  set("sigma_z", "size_z", along_z);
  set("sigma_y", "size_y", along_y);
  set("sigma_x", "size_x", along_x);
  return detail::filtered("gaussian_blur", std::move(request), x, options, 3);
}

inline at::Tensor separable_filter3d(const at::Tensor& x, const std::vector<double>& taps_z,
                                     const std::vector<double>& taps_y,
                                     const std::vector<double>& taps_x,
                                     const FilterOptions& options = {}) {
  Request request(filter_signature());
  request.option("taps_z") = taps_z;
  request.option("taps_y") = taps_y;
  request.option("taps_x") = taps_x;
  return detail::filtered("separable_filter", std::move(request), x, options, 3);
}

}  // namespace halofuse::torch
