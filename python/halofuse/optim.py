"""Optimisers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from halofuse import _arguments
from halofuse._active_row import ActiveRows
from halofuse._torch.active_row import checked_mask
from halofuse.nn.active_row import Active, ActiveRowLinear, check_format, layers, union

__all__ = ["ActiveRowAdamW"]

_OP = "ActiveRowAdamW"
_FORMAT = 1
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


def _updated(
    group: Mapping[str, Any], gradient: Tensor, before: Iterable[Tensor]
) -> tuple[Tensor, ...]:
    """AdamW on some rows: their values, moments and step counts, in at least float32."""
    values, first, second, steps = before
    dtype = torch.promote_types(values.dtype, torch.float32)
    values, first, second, gradient = (t.to(dtype) for t in (values, first, second, gradient))
    (beta1, beta2), lr = group["betas"], group["lr"]
    steps = steps + 1
    age = steps.to(dtype).view(-1, *[1] * (values.ndim - 1))

    def correction(beta: float) -> Tensor:
        """1 − beta^age, without the cancellation."""
        return -torch.expm1(age * (math.log(beta) if beta > 0 else -math.inf))

    first = torch.lerp(first, gradient, 1 - beta1)
    second = (second * beta2).addcmul_(gradient, gradient, value=1 - beta2)
    spread = (second / correction(beta2)).sqrt_().add_(group["eps"])
    values = values * (1 - lr * group["weight_decay"])
    return values.addcdiv_(first * (-lr / correction(beta1)), spread), first, second, steps


def _step_rows(
    group: Mapping[str, Any], gradient: Tensor, stored: list[Tensor], active: Active | None
) -> None:
    if isinstance(active, ActiveRows):
        rows = active._indices
        before = (tensor.index_select(0, rows) for tensor in stored)
        after = _updated(group, gradient.index_select(0, rows), before)
        for tensor, new in zip(stored, after, strict=True):
            tensor.index_copy_(0, rows, new.to(tensor.dtype))
        return
    # Only the device knows a bare mask, so every row is computed, and the active ones are kept.
    for tensor, new in zip(stored, _updated(group, gradient, stored), strict=True):
        keep = None if active is None else active.view(-1, *[1] * (tensor.ndim - 1))
        tensor.copy_(new if keep is None else torch.where(keep, new, tensor))


class ActiveRowAdamW(torch.optim.Optimizer):
    """AdamW that leaves inactive rows alone: no momentum, no weight decay, no ageing moments.

    Each row of an `ActiveRowLinear` counts its own steps, so it moves as it would under AdamW if
    the steps that it sat out had never happened. Other parameters get `torch.optim.AdamW`'s update.
    A step also advances the layers' policies, and the state dict holds their masks and policies.

    Args:
        params, lr, betas, eps, weight_decay, capturable: As for `torch.optim.AdamW`.
    """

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
        super().__init__(params, {**defaults, "capturable": capturable})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _check_group({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _layers(self) -> dict[ActiveRowLinear, list[Tensor]]:
        """The layers that have parameters here, with those parameters."""
        mine = set(self._parameters())
        found: dict[ActiveRowLinear, list[Tensor]] = {}
        for layer in list(layers):
            if shared := [p for p in layer.parameters(recurse=False) if p in mine]:
                found[layer] = list(shared)
        return found

    def _layers_by_key(self) -> dict[str, ActiveRowLinear]:
        """A key is the position of the layer's first parameter here, and which of its users this
        is: layers with tied weights count in the order that they were made."""
        positions = {parameter: index for index, parameter in enumerate(self._parameters())}
        keyed: dict[str, ActiveRowLinear] = {}
        for layer, parameters in self._layers().items():
            user = 0
            while (key := f"{positions[parameters[0]]}.{user}") in keyed:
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
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        owners = self._layers()
        rows = self._rows_of(owners, {} if active is None else active)
        for parameter in self._parameters():
            gradient = parameter.grad
            if gradient is not None and (gradient.is_sparse or gradient.is_complex()):
                kind = gradient.layout if gradient.is_sparse else gradient.dtype
                raise TypeError(f"{_OP}: gradients must be dense and real; got {kind}")
        for group in self.param_groups:
            self._step_group(group, rows)
        for layer in owners:
            layer.step_policy()
        return loss

    def _rows_of(
        self, owners: Mapping[ActiveRowLinear, list[Tensor]], given: Mapping[Tensor, Active]
    ) -> dict[Tensor, Active | None]:
        rows: dict[Tensor, Active | None] = {}
        for layer, parameters in owners.items():
            trained = layer._rows_to_update()
            rows.update({p: union(rows.get(p, trained), trained) for p in parameters})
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
        return {**rows, **given}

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
        for layer in self._layers():
            layer._forget_gradient()

    def state_dict(self) -> dict[str, Any]:
        """torch's `state` and `param_groups`, and under `active_rows` the layers' rows."""
        saved = {key: layer.rows_state_dict() for key, layer in self._layers_by_key().items()}
        return {**super().state_dict(), "active_rows": {"version": _FORMAT, "layers": saved}}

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
        super().load_state_dict({**state_dict, "state": uncounted})
        for parameter, steps in row_steps.items():
            self.state[parameter]["row_steps"] = steps.to(parameter.device, torch.int64, copy=True)
        for layer, rows in restored:
            layer.load_rows_state_dict(rows)

    def _rows_in(
        self, state_dict: Mapping[str, Any], has_row_steps: bool
    ) -> list[tuple[ActiveRowLinear, Mapping[str, Any]]]:
        """Each layer with its saved rows, all checked before any is loaded."""
        keyed = self._layers_by_key()
        if "active_rows" not in state_dict:
            if has_row_steps and any(layer.policy is not None for layer in keyed.values()):
                raise ValueError(
                    f"{_OP}: the state dict must have its 'active_rows' entry, without which the "
                    f"policies would start afresh; got only {sorted(state_dict)}"
                )
            return []
        check_format(_OP, state_dict["active_rows"].get("version"), _FORMAT)
        saved = state_dict["active_rows"]["layers"]
        if missing := sorted(saved.keys() - keyed.keys()):
            raise ValueError(
                f"{_OP}: the saved rows must belong to ActiveRowLinear layers, which are at the "
                f"parameters {sorted(keyed)}; got rows for {missing}"
            )
        for key, rows in saved.items():
            keyed[key]._parse_rows(rows)
        return [(keyed[key], rows) for key, rows in saved.items()]
