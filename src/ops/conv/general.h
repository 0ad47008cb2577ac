// Runs a product on the context's device.
#pragma once

#include "ops/conv/passes.h"
#include "ops/conv/product.h"

namespace halofuse::conv {

// The product's tiles and parts are chosen here. Over the positions, its target is `height` rows of
// `across.count` numbers for each group, in parts.
void run_product(Product product, const Buffers& buffers, const Context& context);
PartialSums run_product_in_parts(Product product, Buffers buffers, Workspace& workspace,
                                 const Context& context);

}  // namespace halofuse::conv
