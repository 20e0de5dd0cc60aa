#pragma once

#include "cairn/config/config.h"
#include "cairn/formats/tensor_file.h"

// Weights from elsewhere that fit a model only after a change.
namespace cairn {

/// Resizes a ViT's table of positions from another size of image, as timm does. Returns false, and
/// changes nothing, for any other tensor.
bool resize_positions(const TensorFile& file, const NamedTensor& into, const DataConfig& data);

/// Fills a first convolution from one for RGB, as timm does: one channel gets the sum of the three,
/// and more get them in turn, scaled to the same total. Returns false for any other tensor.
bool adapt_channels(const TensorFile& file, const NamedTensor& into, int64_t channels);

/// Takes from a head that is for the classes `theirs` the rows of those that are among `ours`.
/// Returns their number, which is 0 unless each tensor of both heads has a row for each class.
int64_t take_rows_by_class(const TensorFile& file, const NamedTensors& head,
                           const std::vector<std::string>& theirs,
                           const std::vector<std::string>& ours);

/// Whether the file has the tensors of torchvision's SSDlite.
bool is_torchvision_ssdlite(const TensorFile& file);

/// Gives such a file's tensors the names that they have in `into`, if that is Cairn's SSDlite.
void rename_torchvision_ssdlite(TensorFile& file, const NamedTensors& into);

}  // namespace cairn
