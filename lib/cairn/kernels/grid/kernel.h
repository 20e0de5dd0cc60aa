#pragma once

#include <variant>

#include "cairn/kernels/grid/batch_norm.h"
#include "cairn/kernels/grid/channel_scale.h"
#include "cairn/kernels/grid/input.h"
#include "cairn/kernels/grid/tokens.h"
#include "cairn/kernels/grid/update.h"

namespace cairn::grid {

template <class... T>
using KernelFor =
    std::variant<Update, SumThreads<GradientSquares>, SumThreads<RootOfSum>,
                 CastWeights<c10::BFloat16>, CastWeights<c10::Half>, SumGroups<FinishMoments>,
                 SumGroups<FinishGradientSums>, SumGroups<FinishAffineSums>,
                 SumRows<RowMoments<T>>..., Normalise<T>..., SumRows<RowGradientSums<T>>...,
                 InputGradient<T>..., ScaleChannels<T>..., SumRows<RowScaleGradients<T>>...,
                 NormaliseBytes<T>..., AddAndNormalise<T>..., StreamGradient<T>...,
                 SumRows<RowNormSums<T>>..., BiasedGelu<T>..., SumRows<RowGeluGradients<T>>...>;

/// Any kernel, with its arguments. A new kernel is added to the list above.
using Kernel = KernelFor<float, c10::BFloat16, c10::Half>;

}  // namespace cairn::grid
