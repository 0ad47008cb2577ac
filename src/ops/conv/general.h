// Runs a product or a channelwise pass on the context's device. Tiles and parts are chosen here.
#pragma once

#include "ops/conv/channelwise.h"
#include "ops/conv/passes.h"
#include "ops/conv/product.h"

namespace halofuse::conv {

void run_product(Product product, const Buffers& buffers, const Context& context);

// Over the positions. In each part, the target is `height` rows of `across.count` numbers for each
// group.
PartialSums run_product_in_parts(Product product, Buffers buffers, Workspace& workspace,
                                 const Context& context);

// Whether the channelwise kernels serve a convolution with these axes, and its gradients.
bool suits_channelwise(const Axis& rows, const Axis& columns, const Context& context);

void run_channelwise_filter(Channelwise pass, const Buffers& buffers, const Context& context);
PartialSums run_channelwise_correlation(Channelwise pass, Buffers buffers, Workspace& workspace,
                                        const Context& context);

}  // namespace halofuse::conv
