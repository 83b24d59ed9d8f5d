"""Gives a rebuilt network the in-place rates that its stored weights were trained with.

Two kinds of stored networks have other rates than conversion now gives. Dropout before a layer with
`weight_norm` may have been learned in place, where that layer's wrapper now replaces it. And a
layer that LayerDrop skipped during the conversion may have got no rate.
"""

from collections.abc import Mapping

from torch import Tensor, nn

from study.dropout.conversion import Start, replaced
from study.dropout.kinds import form_of
from study.dropout.maths import LOGIT_OF_ZERO
from study.dropout.pairing import Pairing
from study.dropout.places import Place
from study.dropout.sites import Site


def match_stored_sites(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Put back each removed dropout that has a stored rate, and return a state that then loads.

    A rate that the state lacks is 0, since such dropout was never sampled.
    """
    complete = dict(state)
    changes: dict[nn.Module, nn.Module] = {}
    for name, module in model.named_modules():
        removed = vars(module).get("replaced_dropout")
        if removed is not None and f"{name}.logit" in state:
            place = Place(name, removed, "p", form_of(removed) or (None, False))
            site = Site(place, Pairing([], 1), model, *Start())
            changes[module] = site.to(next(model.parameters()).device)
        elif isinstance(module, Site) and module.leader is None and f"{name}.logit" not in state:
            complete[f"{name}.logit"] = module.logit.new_full((), LOGIT_OF_ZERO)
    replaced(model, changes)
    return complete
