#include "cairn/kernels/conv_backward.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <vector>

#include "cairn/kernels/avx2/products.h"
#include "cairn/kernels/support.h"

namespace cairn::kernels {
namespace {

class TapProducts {
 public:
  explicit TapProducts(const ConvBackward& pass)
      : pass_(pass),
        images_(pass.input.size(0)),
        in_(pass.input.size(1)),
        out_(pass.weight.size(0)),
        taps_(pass.weight.size(2) * pass.weight.size(3)) {
    for (int64_t channel = 0; channel < out_; ++channel) {
      weight_rows_.push_back(channel * taps_ * in_);
    }
  }

  at::Tensor input_gradient() const {
    const at::Tensor packed = packed_weights();
    at::Tensor result = at::empty_like(pass_.input, at::kCPU);
    const bool adds = taps_ > 1 || pass_.stride > 1;
    // A few images at a time stay in the cache from one tap to the next.
    const int64_t at_once = std::max<int64_t>(1, 768 * out_ / (pass_.gradient.numel() / images_));
    const int64_t image_size = result.numel() / images_;
    in_parts(images_, [&](int64_t /*part*/, int64_t first, int64_t last) {
      Pixels pixels;
      for (int64_t image = first; image < last; image += at_once) {
        const int64_t end = std::min(image + at_once, last);
        if (adds) {
          std::fill_n(data_of<float>(result) + image * image_size, (end - image) * image_size,
                      0.0F);
        }
        for (int64_t tap = 0; tap < taps_; ++tap) {
          find_pixels(tap, image, end, pixels);
          matrix_products().multiply(rows_of<const float>(pass_.gradient, pixels.outputs, out_),
                                     data_of<float>(packed) + tap * packed.size(1),
                                     rows_of<float>(result, pixels.inputs, in_), adds);
        }
      }
    });
    return result;
  }

  at::Tensor weight_gradient() const {
    // Threads take images and sum their own copies, unless the copies would outweigh the images.
    const int64_t each = (images_ + part_count() - 1) / part_count();
    const int64_t copies = (images_ + each - 1) / each;
    const bool by_image = copies > 1 && 4 * copies * pass_.weight.numel() <
                                            pass_.input.numel() + pass_.gradient.numel();
    const int64_t side = pass_.weight.size(2);
    // With few pixels, a pass over the weights costs more than the products. Each sum is then added
    // once, as autograd would add it.
    const bool adds = pass_.weight_sink.defined() && !by_image &&
                      pass_.gradient.numel() / out_ <= avx2::kDepthAtOnce;
    const at::Tensor sums =
        adds ? pass_.weight_sink : at::empty({by_image ? copies : 1, out_, side, side, in_});
    const at::Tensor scratch = at::empty({part_count(), matrix_products().scratch_size(in_)});
    in_parts(by_image ? images_ : out_ / 8, [&](int64_t part, int64_t first, int64_t end) {
      const Run all_channels{.first = 0, .end = out_};
      const Run all_images{.first = 0, .end = images_};
      sum_weight_gradient(by_image ? Run{.first = first, .end = end} : all_images,
                          by_image ? all_channels : Run{.first = 8 * first, .end = 8 * end},
                          data_of<float>(sums) + (by_image ? part : 0) * pass_.weight.numel(),
                          data_of<float>(scratch) + part * scratch.size(1), adds);
    });
    if (adds) return {};
    return (by_image ? sums.sum(0) : sums[0]).permute({0, 3, 1, 2});
  }

 private:
  struct Run {
    int64_t first;
    int64_t end;
  };

  /// Pairs of an output pixel and the input pixel under one tap, as offsets into their tensors.
  struct Pixels {
    std::vector<int64_t> outputs;
    std::vector<int64_t> inputs;
  };

  template <class T>
  static avx2::ScatteredRows<T> rows_of(const at::Tensor& tensor,
                                        const std::vector<int64_t>& starts, int64_t length) {
    return {.base = data_of<T>(tensor),
            .starts = starts.data(),
            .count = std::ssize(starts),
            .length = length};
  }

  void find_pixels(int64_t tap, int64_t first_image, int64_t end_image, Pixels& pixels) const {
    const int64_t side = pass_.weight.size(2);
    const int64_t height = pass_.input.size(2);
    const int64_t width = pass_.input.size(3);
    const int64_t out_height = pass_.gradient.size(2);
    const int64_t out_width = pass_.gradient.size(3);
    pixels.outputs.clear();
    pixels.inputs.clear();
    for (int64_t line = first_image * out_height; line < end_image * out_height; ++line) {
      const int64_t y = line % out_height * pass_.stride + tap / side - side / 2;
      if (y < 0 || y >= height) continue;
      const int64_t input_line = line / out_height * height + y;
      for (int64_t column = 0, x = tap % side - side / 2; column < out_width;
           ++column, x += pass_.stride) {
        if (x < 0 || x >= width) continue;
        pixels.outputs.push_back((line * out_width + column) * out_);
        pixels.inputs.push_back((input_line * width + x) * in_);
      }
    }
  }

  /// Writes or adds to those output channels of `sums`, from those images.
  void sum_weight_gradient(Run images, Run channels, float* sums, float* scratch, bool adds) const {
    Pixels pixels;
    const int64_t count = channels.end - channels.first;
    for (int64_t tap = 0; tap < taps_; ++tap, sums += in_) {
      find_pixels(tap, images.first, images.end, pixels);
      const int64_t* starts = weight_rows_.data() + channels.first;
      if (pixels.inputs.empty()) {
        for (int64_t row = 0; row < count && !adds; ++row) {
          std::fill_n(sums + starts[row], in_, 0.0F);
        }
        continue;
      }
      auto left = rows_of<const float>(pass_.gradient, pixels.outputs, count);
      left.base += channels.first;
      matrix_products().multiply_transposed(
          left, rows_of<const float>(pass_.input, pixels.inputs, in_),
          {.base = sums, .starts = starts, .count = count, .length = in_}, adds, scratch);
    }
  }

  /// A row for each tap. That of a tap which never falls inside the image is left unset.
  at::Tensor packed_weights() const {
    at::Tensor packed = at::empty({taps_, matrix_products().packed_size(out_, in_)});
    in_parts(taps_, [&](int64_t /*part*/, int64_t first, int64_t end) {
      Pixels pixels;
      for (int64_t tap = first; tap < end; ++tap) {
        find_pixels(tap, 0, 1, pixels);
        if (pixels.inputs.empty()) continue;
        auto rows = rows_of<const float>(pass_.weight, weight_rows_, in_);
        rows.base += tap * in_;
        matrix_products().pack_rows(rows, data_of<float>(packed) + tap * packed.size(1));
      }
    });
    return packed;
  }

  const ConvBackward& pass_;
  int64_t images_;
  int64_t in_;
  int64_t out_;
  int64_t taps_;
  std::vector<int64_t> weight_rows_;
};

}  // namespace

at::Tensor input_gradient_by_tap(const ConvBackward& pass) {
  return TapProducts(pass).input_gradient();
}

at::Tensor weight_gradient_by_tap(const ConvBackward& pass) {
  return TapProducts(pass).weight_gradient();
}

ConvGradients gradients_by_tap(const ConvBackward& pass) {
  return {input_gradient_by_tap(pass), weight_gradient_by_tap(pass)};
}

}  // namespace cairn::kernels
