"""A vehicle as a load model sees it: two sides, of which the right is given as its mirror image."""

from flapenv.vehicles.tree import Form


def wing_kinds(form: Form) -> tuple[tuple[int, int], ...]:
    """The left and the right wing of each mirrored pair. A wing with no twin has -1 for it."""
    on_link, kinds = {wing.link: k for k, wing in enumerate(form.wings)}, []
    for k, wing in enumerate(form.wings):
        twin = on_link[form.links[wing.link].twin]
        kinds.append((k, -1 if twin == k else twin)[:: wing.side])
    return tuple(dict.fromkeys((left, right) for left, right in kinds))


def other_joints(form: Form) -> list[int]:
    """Those that are no wing's flap or twist, such as a tail's."""
    own = {f"{kind}_{wing.name}" for wing in form.wings for kind in ("flap", "twist")}
    return [k for k, joint in enumerate(form.joints) if joint.name not in own]
