"""`torch.nn.Linear`, trained a few rows at a time."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from halofuse._api.active_row import ActiveRows, active_row_linear, checked_mask, mask_of
from halofuse._base.arguments import rename_error, type_name
from halofuse._torch import private
from halofuse.nn.row_parameters import is_sharded, parameters_of
from halofuse.nn.row_passes import Active, Passes
from halofuse.nn.row_policy import TopRows, TopRowsState

_OP = "ActiveRowLinear"
_ROWS_FORMAT = 1
# Backward passes between looks at whether the layer is being trained without its policy.
_PASSES_BETWEEN_LOOKS = 25

layers: weakref.WeakKeyDictionary[ActiveRowLinear, None] = weakref.WeakKeyDictionary()
"""Every live layer, oldest first: how an optimiser finds those of its parameters. A mark on the
parameter itself would not survive `deepcopy` or `load_state_dict(assign=True)`."""


def check_format(op: str, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise ValueError(
            f"{op}: the state must have a format version from 1 to {newest}; got {version!r}. "
            f"If a later release wrote it, upgrade halofuse"
        )


class ActiveRowLinear(torch.nn.Linear):
    """A linear layer whose weight's gradient costs only as much as its active rows.

    Its state dict is exactly that of `torch.nn.Linear`. Which rows are being trained is training
    state: `ActiveRowAdamW` saves it with its own, and `rows_state_dict` gives it to anyone else.

    Args:
        in_features, out_features, bias, device, dtype: As for `torch.nn.Linear`.
        active: See the attribute.
        policy: Chooses the rows instead.
        exact_input_grad: As for `active_row_linear`.

    Example:
        >>> layer = halofuse.nn.ActiveRowLinear(8, 3, active=torch.tensor([True, False, True]))
        >>> layer(torch.rand(5, 8)).sum().backward()
        >>> layer.bias.grad
        tensor([5., 0., 5.])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        active: Active | None = None,
        policy: TopRows | None = None,
        exact_input_grad: bool = True,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.exact_input_grad = exact_input_grad
        # None of this is in buffers, which `half()` would round and DistributedDataParallel would
        # overwrite behind a prepared table's back.
        self._set_active(None)
        self._policy_state: TopRowsState | None = None
        self._start_records()
        self.policy = policy
        if active is not None:
            self.active = active
        layers[self] = None

    def _start_records(self) -> None:
        # By the parameter's name, as each may have an optimiser of its own.
        self._trained: dict[str, Passes] = {}
        # The parameters that have been stepped since the policy saw the latest gradient.
        self._stepped: set[str] = set()
        # False before the first backward pass, and once a CUDA graph may replay them unseen.
        self._sees_passes = False
        self._restart_watch()

    def _restart_watch(self) -> None:
        # The backward passes since the policy's last step, and the row sums at the latest look.
        self._unstepped_passes = 0
        self._row_sums: Tensor | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_active(self._active)
        self._start_records()  # A copy of a parameter has no gradient.
        layers[self] = None

    def __deepcopy__(self, memo: dict[int, Any]) -> ActiveRowLinear:
        """A parametrized module would otherwise be copied without `__setstate__`."""
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(torch.nn.Module.__getstate__(self), memo))
        return twin

    def _device(self) -> torch.device:
        """Reading a parametrized weight would compute it."""
        parameter = next(self.parameters(), None)
        return (self.weight if parameter is None else parameter).device

    def _set_active(self, active: Active | None) -> None:
        """A compiled graph cannot hang a hook on its output, so it is given a receipt: an empty
        leaf, whose gradient arrives in each backward pass over these rows."""
        layer = weakref.ref(self)

        def on_backward(receipt: Tensor) -> None:
            receipt.grad = None
            if (alive := layer()) is not None:
                alive._note_backward(active)

        self._active = active
        self._restart_watch()
        with torch.inference_mode(False):
            self._receipt = torch.empty(0, device=self._device(), requires_grad=True)
            self._receipt.register_post_accumulate_grad_hook(on_backward)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        """The rows follow the weight to its device at once, which a compiled call could not do."""
        super()._apply(*arguments, **keywords)
        self._set_active(self.active)
        return self

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)
        self._set_active(self.active)

    @property
    def active(self) -> Active | None:
        """The rows to train: `ActiveRows`, a bool mask, or None for all.

        A mask is not copied, so it may be changed in place, between replays of a CUDA graph too.
        """
        return self._active_on(self._device())

    @active.setter
    def active(self, active: Active | None) -> None:
        if self.policy is not None:
            raise ValueError(f"{_OP}: active is chosen by {self.policy}; set policy to None first")
        if active is not None:
            device = self._device()
            if device.type == "meta" and isinstance(active, Tensor | ActiveRows):
                device = mask_of(active).device  # The rows wait there for the weight.
            checked_mask(_OP, active, self.out_features, device)
        self._set_active(active)

    def _active_on(self, device: torch.device) -> Active | None:
        active = self._active
        if active is not None and mask_of(active).device != device and device.type != "meta":
            self._hold(mask_of(active), isinstance(active, ActiveRows), device)
            self._trained = {name: passes.to(device) for name, passes in self._trained.items()}
        return self._active

    @property
    def policy(self) -> TopRows | None:
        """Setting one starts it afresh; setting None keeps the rows that it last chose."""
        return None if self._policy_state is None else self._policy_state.policy

    @policy.setter
    def policy(self, policy: TopRows | None) -> None:
        if policy is None:
            self._policy_state = None
            return
        if not isinstance(policy, TopRows):
            raise TypeError(f"{_OP}: policy must be TopRows or None; got {type_name(policy)}")
        self._policy_state = TopRowsState.start(policy, self.out_features)
        self._hold(self._policy_state.choose(), prepared=True)

    def _hold(self, mask: Tensor, prepared: bool, device: torch.device | None = None) -> None:
        device = device or self._device()
        with torch.inference_mode(False):
            mask = mask.to("cpu" if device.type == "meta" else device, copy=True)
        self._set_active(ActiveRows(mask) if prepared else mask)

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, torch.fx.Proxy):  # The traced graph calls this layer, for its rows.
            return input.tracer.create_proxy("call_method", "forward", (self, input), {})
        weight = self.weight
        active = self._active_on(weight.device)
        if active is None or weight.is_meta:
            y = torch.nn.functional.linear(input, weight, self.bias)
        else:
            try:
                y = active_row_linear(
                    input, weight, self.bias, active, exact_input_grad=self.exact_input_grad
                )
            except (TypeError, ValueError) as error:
                rename_error(error, type(self).__name__)
                raise
        if torch.compiler.is_dynamo_compiling():
            is_training = y.requires_grad and any(p.requires_grad for p in self.parameters())
            return y + self._receipt.sum() if is_training else y
        if y.grad_fn is not None and not private.in_transform():
            if self._trained:
                self._forget([n for n, p in parameters_of(self).items() if p.grad is None])
            y.grad_fn.register_prehook(functools.partial(self._note_backward, active))
        return y

    def _note_backward(self, active: Active | None, *_: object) -> None:
        rows = active.clone() if isinstance(active, Tensor) else active
        for name, parameter in parameters_of(self).items():
            if parameter.requires_grad:
                self._trained[name] = self._trained.get(name, Passes(rows)).followed_by(rows)
        self._stepped.clear()
        self._sees_passes = not (self._receipt.is_cuda and torch.cuda.is_current_stream_capturing())
        if self._policy_state is not None and self._sees_passes:
            self._check_policy_is_stepped()

    def _check_policy_is_stepped(self) -> None:
        """Passes that move nothing are sound, however many: they may be accumulated, skipped by a
        GradScaler, or for the input alone. Only values can tell, as `data` has no version."""
        self._unstepped_passes += 1
        if self._unstepped_passes % _PASSES_BETWEEN_LOOKS:
            return
        parameters = [p.detach() for p in parameters_of(self).values() if p.requires_grad]
        if not parameters:
            return
        sums = max(parameters, key=Tensor.numel).sum(-1, dtype=torch.float32).nan_to_num()
        before, self._row_sums = self._row_sums, sums
        if before is not None and (before != sums).any():
            raise RuntimeError(
                f"{_OP}: the parameters are being trained, but the policy has seen none of the "
                f"last {self._unstepped_passes} gradients, so the rows never change. Use "
                f"ActiveRowAdamW, or call step_policy() after each step of your optimiser; to keep "
                f"these rows, set policy to None"
            )

    def _forget(self, names: Collection[str]) -> None:
        """These parameters' gradients have been cleared, or used."""
        for name in names:
            self._trained.pop(name, None)

    def _is_sparse(self) -> bool:
        """Whether some rows may be inactive, now or in the gradients."""
        return self._active is not None or any(
            passes.latest is not None for passes in self._trained.values()
        )

    def _rows_to_update(self, name: str, gradient: Tensor) -> Active | None:
        """The rows of the backward passes in a parameter's gradient, whatever `active` is by now.

        With no such pass they are the active rows: a gradient may also be assigned, or come from
        another rank or from a CUDA graph. But one that was merely zeroed moves nothing.
        """
        active = self.active  # This follows the layer, if it has moved to another device.
        passes = self._trained.get(name)
        if passes is None:
            if active is None or not self._sees_passes:
                return active
            return mask_of(active) & gradient.any()
        if passes.latest is active and (active is None or not passes.earlier):
            return active
        return passes.rows_in(gradient, active)

    def step_policy(self) -> None:
        """Show the policy this step's gradient, and let it choose again if that is due.

        `ActiveRowAdamW` does so itself. With another optimiser, call this after each of its steps,
        before the gradients are cleared; training without it soon raises a `RuntimeError`.
        Choosing waits for the device.
        """
        if self._policy_state is not None and is_sharded(self):
            raise RuntimeError(
                f"{_OP}: a policy needs the whole gradient, but the layer is sharded, as by FSDP; "
                f"set active yourself, or use DistributedDataParallel"
            )
        self._note_step(["step_policy"])

    def _note_step(self, names: Collection[str]) -> None:
        """Of the optimisers that share a layer, the first to step advances the policy."""
        if not self._stepped or not self._stepped.isdisjoint(names):
            self._stepped.clear()
            self._advance_policy()
        self._stepped.update(names)
        self._restart_watch()
        self._forget(names)

    @torch.no_grad()
    def _advance_policy(self) -> None:
        state, active = self._policy_state, self.active
        if state is None or not isinstance(active, ActiveRows):
            return
        gradients = {
            name: p.grad
            for name, p in parameters_of(self).items()
            if p.is_leaf and p.grad is not None and p.shape[:1] == (self.out_features,)
        }
        if not gradients:
            return
        gradient = max(gradients.values(), key=Tensor.numel)
        if gradient.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                f"{_OP}: a policy cannot be captured in a CUDA graph; set active to a mask, and "
                f"change that in place"
            )
        if self._sees_passes and not self._trained and not gradient.any():
            return  # It was zeroed, and the layer has not been used since.
        state.observe(active._indices, gradient)
        state.steps += 1
        if state.steps % state.policy.refresh_every == 0:
            for name in gradients:  # Another optimiser may have yet to step these rows.
                self._trained.setdefault(name, Passes(active))
            self._hold(state.choose(), prepared=True)

    def rows_state_dict(self) -> dict[str, Any]:
        """A copy of the mask and the policy's whole state, as plain values and CPU tensors."""
        active, state = self._active, self._policy_state
        return {
            "version": _ROWS_FORMAT,
            "mask": None if active is None else mask_of(active).to("cpu", copy=True),
            "prepared": isinstance(active, ActiveRows),
            "policy": None if state is None else state.state_dict(),
        }

    def _parse_rows(self, state: Mapping[str, Any]) -> TopRowsState | None:
        check_format(_OP, state.get("version"), _ROWS_FORMAT)
        if (mask := state["mask"]) is not None:
            checked_mask(_OP, mask, self.out_features, mask.device)
        if state["policy"] is None:
            return None
        return TopRowsState.from_state_dict(_OP, state["policy"], self.out_features)

    def load_rows_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `rows_state_dict` gave, the policy's settings included."""
        self._policy_state = self._parse_rows(state)
        if state["mask"] is None:
            self._set_active(None)
        elif isinstance(self.active, Tensor) and not state["prepared"]:
            self.active.copy_(state["mask"])  # Its owner, or a CUDA graph, may still refer to it.
        else:
            self._hold(state["mask"], state["prepared"])

    def extra_repr(self) -> str:
        policy = "" if self.policy is None else f", policy={self.policy}"
        exact = "" if self.exact_input_grad else ", exact_input_grad=False"
        return super().extra_repr() + policy + exact
