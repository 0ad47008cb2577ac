"""Every rank makes the same whole images, takes its shard, and compares with the whole result."""

import torch

import halofuse
import halofuse.distributed
from halofuse.distributed._dtensor import DTensor, Replicate, Shard


def images(shape, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, noise = torch.rand(2, *shape, generator=generator, dtype=torch.float64)
    return x.to(dtype), (0.7 * x + 0.3 * noise).to(dtype)


def local_part(whole, mesh, dims, rows=None):
    """`dims` has the axis that each dimension of the mesh shards, or None. `rows` gives the
    lengths of the last one's shards, in place of DTensor's own."""
    for place, (dim, index) in enumerate(zip(dims, mesh.get_coordinate(), strict=True)):
        if dim is None:
            continue
        size = whole.shape[dim]
        length = -(-size // mesh.size(place))
        even = [max(0, min(length, size - i * length)) for i in range(mesh.size(place))]
        whole = whole.split(rows if rows and place == mesh.ndim - 1 else even, dim)[index]
    return whole


def wrap(local, mesh, dims, shape):
    placements = [Replicate() if dim is None else Shard(dim) for dim in dims]
    like = torch.empty(shape, device="meta")
    return DTensor.from_local(
        local, mesh, placements, run_check=False, shape=like.shape, stride=like.stride()
    )


def sharded(whole, mesh, dims, rows=None):
    return wrap(local_part(whole, mesh, dims, rows).clone(), mesh, dims, whole.shape)


def _assert_close(got, expected, scale):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    # A 16-bit gradient is rounded at most four times between the two, each by half a unit.
    bounds = {torch.float64: 1e-12, torch.float32: 1e-5}
    bound = scale * bounds.get(got.dtype, 2 * torch.finfo(got.dtype).eps)
    torch.testing.assert_close(got, expected, rtol=0, atol=bound, equal_nan=True)


def check(
    name, x, y, mesh, dims, rows=None, *, sharded_mask=None, weight_dims=None, gain=1.0, **options
):
    """Hold the value and all gradients to those of the single-process function. A `pixel_weight`
    is a plain tensor, unless `weight_dims` shards it."""
    given = {"x": (x, dims), "y": (y, dims)}
    if "pixel_weight" in options:
        given["pixel_weight"] = options.pop("pixel_weight"), weight_dims

    def placed(whole, its_dims):
        if its_dims is None:
            return whole.detach()
        return sharded(whole, mesh, its_dims, rows)

    wholes = {k: t.detach().requires_grad_(t.is_floating_point()) for k, (t, _) in given.items()}
    expected = getattr(halofuse, name)(**wholes, **options)
    shards = {k: placed(*given[k]).requires_grad_(t.requires_grad) for k, t in wholes.items()}
    if sharded_mask is not None:
        options["mask"] = sharded_mask
    got = getattr(halofuse.distributed, name)(**shards, **options)
    if not options.get("return_terms"):
        expected, got = [expected], [got]
    assert [term.requires_grad for term in got] == [term.requires_grad for term in expected]

    if options.get("reduction") != "none":
        dims_of_result, rows_of_result = [None] * mesh.ndim, None
    else:
        dims_of_result, rows_of_result = dims, None
        if rows:  # Each rank keeps the windows that are centred on its rows.
            margin = (x.shape[dims[-1]] - expected[0].shape[dims[-1]]) // 2
            owners = torch.arange(len(rows)).repeat_interleave(torch.tensor(rows))
            centres = owners[margin : len(owners) - margin]
            rows_of_result = centres.bincount(minlength=len(rows)).tolist()
    for term, whole in zip(got, expected, strict=True):
        like = sharded(whole.detach(), mesh, dims_of_result, rows_of_result)
        assert (term.shape, term.placements) == (like.shape, like.placements)
        _assert_close(term.to_local(), like.to_local(), 1 if whole.ndim > 2 else 0.1)

    upstream = gain * (0.5 + images(expected[0].shape, expected[0].dtype, seed=1)[0]).to(x.device)
    expected[0].backward(upstream)
    got[0].backward(sharded(upstream, mesh, dims_of_result, rows_of_result))
    for key, whole in wholes.items():
        if whole.requires_grad:
            gradient, like = shards[key].grad, placed(whole.grad, given[key][1])
            if isinstance(like, DTensor):
                assert gradient.placements == like.placements
                gradient, like = gradient.to_local(), like.to_local()
            largest = whole.grad.nan_to_num().abs().max().item() if whole.numel() else 0
            _assert_close(gradient, like, largest)
