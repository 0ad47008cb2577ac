"""Optimisers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from halofuse._api.active_row import checked_mask, mask_of
from halofuse._base import arguments as _arguments
from halofuse._base import core
from halofuse._base.backends import small_cases
from halofuse._torch import first_use
from halofuse.nn.active_row import ActiveRowLinear, check_format, layers
from halofuse.nn.row_parameters import is_distributed, is_sharded, parameters_of, what_couples_rows
from halofuse.nn.row_passes import Active, union

__all__ = ["ActiveRowAdamW"]

_OP = "ActiveRowAdamW"
_FORMAT = 2
# A state dict's groups hold their layers' rows. `torch.distributed.checkpoint` keeps nothing but
# the state and the groups, and when it flattens them, only the keys that the live groups have.
_NO_ROWS = {"active_rows": None}
_MOMENTS = ("exp_avg", "exp_avg_sq")


def _check_group(group: Mapping[str, Any]) -> None:
    def check(name: str, value: object, bound: float = math.inf) -> None:
        if not 0 <= _arguments.number(_OP, name, value) < bound:
            expected = "finite and at least 0" if bound == math.inf else "from 0 to below 1"
            raise ValueError(f"{_OP}: {name} must be {expected}; got {value}")

    if not isinstance(group["lr"], Tensor):
        check("lr", group["lr"])
    check("eps", group["eps"])
    check("weight_decay", group["weight_decay"])
    betas = _arguments.numbers_of(_OP, "betas", group["betas"])
    if len(betas) != 2:
        raise ValueError(f"{_OP}: betas must be a pair; got {betas}")
    for beta in betas:
        check("each of betas", beta, 1)
    for name in ("amsgrad", "maximize"):
        if group.get(name):
            raise ValueError(f"{_OP}: {name} must be False; got {group[name]}")


def _refusal_of_shards(what: str) -> RuntimeError:
    return RuntimeError(
        f"{_OP}: {what} is sharded, as by FSDP, so its inactive rows cannot be kept still; nothing "
        f"has been changed. Use DistributedDataParallel, or make all of its rows active"
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _step_rows(
    group: Mapping[str, Any], gradient: Tensor, stored: list[Tensor], active: Active | None
) -> None:
    """One kernel updates `stored`: the parameter, its two moments and its rows' step counts."""
    values, first, second, steps = stored
    mask, device = None if active is None else mask_of(active), values.device
    for tensor in (first, second, steps, gradient, mask):
        if tensor is not None and tensor.device != device:
            raise RuntimeError(
                f"{_OP}: a parameter's state and gradient must be on its device, {device}; "
                f"got {tensor.device}"
            )
    lr, (beta1, beta2) = group["lr"], group["betas"]
    # A rate on the device is read there, so that a CUDA graph follows it and nothing waits.
    is_beside = isinstance(lr, Tensor) and lr.device == device and lr.is_floating_point()
    first_use.check(_OP, "adamw", values)
    core.active_row_adamw(
        values,
        first,
        second,
        gradient,
        steps.view(torch.uint8),
        mask,
        lr.view(()) if is_beside else None,
        0.0 if is_beside else float(lr),
        beta1,
        beta2,
        group["eps"],
        group["weight_decay"],
    )
    for tensor in stored:  # torch 2.4 takes no list.
        torch.autograd.graph.increment_version(tensor)


def _small_step(noise: Callable[..., Tensor]) -> Tensor:
    gradient, *stored = (noise(70, 45).detach() for _ in range(4))
    group = {"lr": 0.5, "betas": (0.8, 0.9), "eps": 1e-8, "weight_decay": 0.1}
    _step_rows(group, gradient, [*stored, (4 * noise(70)).long()], noise(70) < 0.5)
    return torch.stack(stored)


small_cases["adamw"] = _small_step


def _layers_of(parameters: Iterable[Tensor]) -> dict[ActiveRowLinear, dict[str, Tensor]]:
    """The layers that have some of these parameters, with those, by the layer's names for them."""
    wanted, found = set(parameters), {}
    for layer in list(layers):
        if shared := {name: p for name, p in parameters_of(layer).items() if p in wanted}:
            found[layer] = shared
    return found


def _saved_rows(state_dict: Mapping[str, Any]) -> dict[str, Mapping[str, Any]] | None:
    """The layers' rows by key, from either version; or None if the state dict has no such entry."""
    if "active_rows" in state_dict:
        check_format(_OP, version := state_dict["active_rows"].get("version"), _FORMAT)
        if version == 1:
            return dict(state_dict["active_rows"]["layers"])
    entries = [group.get("active_rows") for group in state_dict["param_groups"]]
    if None in entries:
        return None
    for version, _ in entries:
        check_format(_OP, version, _FORMAT)
    return {key: rows for _, saved in entries for key, rows in saved.items()}


class ActiveRowAdamW(torch.optim.Optimizer):
    """AdamW that leaves inactive rows alone: no momentum, no weight decay, no ageing moments.

    Each row of an `ActiveRowLinear` counts its own steps, so it moves as it would under AdamW if
    the steps that it sat out had never happened. Other parameters get `torch.optim.AdamW`'s update.
    A step also advances the layers' policies, and the state dict holds their masks and policies.

    Args:
        params, lr, betas, eps, weight_decay, capturable: As for `torch.optim.AdamW`.

    Example:
        >>> layer = halofuse.nn.ActiveRowLinear(8, 3, active=torch.tensor([True, False, True]))
        >>> optimiser = halofuse.optim.ActiveRowAdamW(layer.parameters())
        >>> before = layer.bias.clone()
        >>> layer(torch.rand(5, 8)).sum().backward()
        >>> optimiser.step()
        >>> layer.bias != before
        tensor([ True, False,  True])
    """

    _sharded: frozenset[ActiveRowLinear] = frozenset()

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        capturable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "capturable": capturable, **_NO_ROWS})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _check_group({**self.defaults, **param_group})
        super().add_param_group(param_group)
        # Found now: later FSDP 2 may have swapped a layer's shards for whole parameters.
        trained = [parameter for parameter in param_group["params"] if parameter.requires_grad]
        self._sharded |= {layer for layer in _layers_of(trained) if is_sharded(layer)}
        self._sharded |= {
            source.module
            for flat in trained  # FSDP 1 joins many layers' parameters into one.
            for source in getattr(flat, "_param_infos", ())
            if isinstance(source.module, ActiveRowLinear)
        }

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _layers_by_key(self) -> dict[str, ActiveRowLinear]:
        """A key is the position of the layer's first parameter here, and which of its users this
        is: layers with tied weights count in the order that they were made."""
        positions = {parameter: index for index, parameter in enumerate(self._parameters())}
        keyed: dict[str, ActiveRowLinear] = {}
        for layer, parameters in _layers_of(positions).items():
            first, user = next(iter(parameters.values())), 0
            while (key := f"{positions[first]}.{user}") in keyed:
                user += 1
            keyed[key] = layer
        return keyed

    def _state_of(self, parameter: Tensor, by_rows: bool, capturable: bool) -> dict[str, Tensor]:
        state: dict[str, Tensor] = self.state[parameter]
        if not state:
            device = parameter.device if capturable else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=device)
            state.update({name: torch.zeros_like(parameter) for name in _MOMENTS})
        if by_rows and "row_steps" not in state:
            steps = parameter.new_zeros(len(parameter), dtype=torch.int64)
            state["row_steps"] = steps + state.pop("step").long()
        return state

    @torch.no_grad()
    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        active: Mapping[Tensor, Active] | None = None,
    ) -> Any:
        """Update the rows that have been active in any backward pass since the last step.

        Args:
            closure: Computes the loss and its gradients again.
            active: The rows of parameters that are used through `active_row_linear` itself.

        Raises:
            RuntimeError: Before anything changes, if a layer's inactive rows could not be kept
                still: it is sharded, or a parametrization may couple its rows.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        owners, given = _layers_of(self._parameters()), {} if active is None else active
        self._check_given(given)
        self._check_layers(owners, given)
        for parameter in self._parameters():
            gradient = parameter.grad
            if gradient is not None and (gradient.is_sparse or gradient.is_complex()):
                kind = gradient.layout if gradient.is_sparse else gradient.dtype
                raise TypeError(f"{_OP}: gradients must be dense and real; got {kind}")
        rows: dict[Tensor, Active | None] = {}
        for layer, parameters in owners.items():
            for name, parameter in parameters.items():
                if parameter.grad is not None and parameter not in given:
                    trained = layer._rows_to_update(name, parameter.grad)
                    rows[parameter] = union(rows.get(parameter, trained), trained)
        rows.update(given)
        for group in self.param_groups:
            self._step_group(group, rows)
        for layer, parameters in owners.items():
            layer._note_step(parameters)
        return loss

    def _check_layers(
        self, owners: Mapping[ActiveRowLinear, Mapping[str, Tensor]], given: Mapping[Tensor, Active]
    ) -> None:
        for layer in self._sharded:
            if layer._is_sparse():
                raise _refusal_of_shards(f"ActiveRowLinear({layer.extra_repr()})")
        for layer, parameters in owners.items():
            unknown = any(p.requires_grad and p not in given for p in parameters.values())
            if not (unknown and layer._is_sparse()):
                continue
            if is_sharded(layer):
                raise _refusal_of_shards(f"ActiveRowLinear({layer.extra_repr()})")
            if (cause := what_couples_rows(layer)) is not None:
                raise RuntimeError(
                    f"{_OP}: ActiveRowLinear({layer.extra_repr()}) has {cause}, through which "
                    f"inactive rows may move; nothing has been changed. If they cannot, name each "
                    f"parameter's rows: step(active={{parameter: rows}})"
                )

    def _check_given(self, given: Mapping[Tensor, Active]) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{_OP}: active must map parameters to rows; got {_arguments.type_name(given)}"
            )
        mine = set(self._parameters()) if given else set()
        for parameter, active in given.items():
            if parameter not in mine or parameter.ndim == 0:
                raise ValueError(
                    f"{_OP}: each key of active must be one of this optimiser's parameters, with "
                    f"at least one axis; got another {_arguments.type_name(parameter)}"
                )
            checked_mask(_OP, active, len(parameter), parameter.device)
            if is_distributed(parameter):
                raise _refusal_of_shards("a key of active")

    def _step_group(self, group: Mapping[str, Any], rows: Mapping[Tensor, Active | None]) -> None:
        ordinary = []
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            active = rows.get(parameter)
            state = self._state_of(parameter, active is not None, group["capturable"])
            stored = [parameter, *(state[name] for name in _MOMENTS)]
            if "row_steps" in state:
                _step_rows(group, parameter.grad, [*stored, state["row_steps"]], active)
            else:
                ordinary.append((*stored, state["step"], parameter.grad))
        if not ordinary:
            return
        values, first, second, steps, gradients = map(list, zip(*ordinary, strict=True))
        adamw(
            values,
            gradients,
            first,
            second,
            [],
            steps,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            amsgrad=False,
            maximize=False,
            **{name: group[name] for name in ("lr", "eps", "weight_decay", "capturable")},
        )

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for layer, parameters in _layers_of(self._parameters()).items():
            layer._forget(parameters)

    def state_dict(self) -> dict[str, Any]:
        """torch's `state` and `param_groups`, with the layers' rows in their parameters' groups."""
        state_dict, keyed = super().state_dict(), self._layers_by_key()
        for group in state_dict["param_groups"]:
            positions = set(map(str, group["params"]))
            mine = [key for key in keyed if key.partition(".")[0] in positions]
            # `torch.distributed.checkpoint` stores a tuple whole, and so does not require the
            # layer that it is loaded into to have the same kind of rows already.
            group["active_rows"] = _FORMAT, {key: keyed[key].rows_state_dict() for key in mine}
        # A reader of version 1 looks here, and must refuse.
        return {**state_dict, "active_rows": {"version": _FORMAT}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments, and the layers' masks and policies. `torch.optim.AdamW`'s state dict
        is accepted too: every row starts from its step count, and the layers keep their rows."""
        for group in state_dict["param_groups"]:
            _check_group(group)
        keys = [key for group in state_dict["param_groups"] for key in group["params"]]
        # Should the counts differ, torch says so below.
        states = zip(
            self._parameters(), (state_dict["state"].get(k, {}) for k in keys), strict=False
        )
        row_steps = {p: state["row_steps"] for p, state in states if "row_steps" in state}
        for parameter, steps in row_steps.items():
            if steps.shape != parameter.shape[:1]:
                raise ValueError(
                    f"{_OP}: row_steps must have the shape {tuple(parameter.shape[:1])}; "
                    f"got {tuple(steps.shape)}"
                )
        restored = self._rows_in(state_dict, bool(row_steps))

        # torch would cast the counts to the parameters' dtypes; bfloat16 cannot count past 256.
        uncounted = {
            key: {name: value for name, value in state.items() if name != "row_steps"}
            for key, state in state_dict["state"].items()
        }
        groups = [{**group, **_NO_ROWS} for group in state_dict["param_groups"]]
        super().load_state_dict({**state_dict, "state": uncounted, "param_groups": groups})
        for parameter, steps in row_steps.items():
            self.state[parameter]["row_steps"] = steps.to(parameter.device, torch.int64, copy=True)
        for layer, rows in restored:
            layer.load_rows_state_dict(rows)

    def _rows_in(
        self, state_dict: Mapping[str, Any], has_row_steps: bool
    ) -> list[tuple[ActiveRowLinear, Mapping[str, Any]]]:
        """Each layer with its saved rows, all checked before any is loaded."""
        keyed = self._layers_by_key()
        if (saved := _saved_rows(state_dict)) is None:
            if has_row_steps and any(layer.policy is not None for layer in keyed.values()):
                raise ValueError(
                    f"{_OP}: the state dict must have its 'active_rows' entry, without which the "
                    f"policies would start afresh; got only {sorted(state_dict)}"
                )
            return []
        if missing := sorted(saved.keys() - keyed.keys()):
            raise ValueError(
                f"{_OP}: the saved rows must belong to ActiveRowLinear layers, which are at the "
                f"parameters {sorted(keyed)}; got rows for {missing}"
            )
        for key, rows in saved.items():
            keyed[key]._parse_rows(rows)
        return [(keyed[key], rows) for key, rows in saved.items()]
