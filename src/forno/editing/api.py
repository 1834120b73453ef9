"""Edit a photo file, and write the result beside the original and the reconstruction."""

from pathlib import Path

from forno.attributes import VIEW_RANGES
from forno.data.photos import check_fit, read_photo
from forno.data.request_text import format_request
from forno.editing.framing import crop_frame
from forno.editing.inversion import Inversion, find_piece_segmenter, invert
from forno.errors import FornoError
from forno.imaging.conversion import save_image
from forno.imaging.grid import make_image_grid
from forno.models.conditioning import Request
from forno.models.gan import Model, resolve_model
from forno.models.predictor import Predictor
from forno.progress import Progress, ignore_progress
from forno.runtime.cpu import retain_freed_memory
from forno.storage.atomic import check_overwrite, lock_output_directory

OUTPUT_NAMES = ("original", "reconstruction", "edit", "sheet")


def edit(
    photo: Path | str,
    out: Path | str,
    changes: Request = (),
    *,
    model: Model | Path | str | None = None,
    surroundings: bool = False,
    fit: str = "crop",
    view_model: Path | str | None = None,
    backbones: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Inversion:
    """Write each of `OUTPUT_NAMES` to the directory `out` as a PNG file. Return the inversion."""
    check_fit(fit)
    photo, out = Path(photo), Path(out)
    paths = [out / f"{name}.png" for name in OUTPUT_NAMES]
    if photo.resolve() in [path.resolve() for path in paths]:
        raise FornoError(f"{photo} would be replaced. Choose another directory for --out.")
    with lock_output_directory(out):
        check_overwrite(paths, overwrite)
        model = resolve_model(model)
        changes = model.conditions.validate_request(changes)
        image = read_photo(photo)

        retain_freed_memory()
        predictor = Predictor(model, backbones=backbones, view_model=view_model)
        known = infer_original_values(model, changes)
        progress("Segmenting the attributes", 0)
        # Pieces are added and removed without the latents, whose fit takes most of the time.
        has_view = VIEW_RANGES.keys() <= {attribute.name for attribute in predictor.attributes}
        draft = bool(changes) and has_view and not surroundings
        draft = draft and all(find_piece_segmenter(model, name, backbones) for name in changes)
        inversion = invert(
            model, image, predictor=predictor, known=known, fit=fit, draft=draft, progress=progress
        )
        progress("Editing", 0)
        edited = inversion.apply(image, changes, surroundings=surroundings)
        squares = [inversion.original, inversion.render()]
        captions = [
            "original",
            "reconstruction",
            f"edit: {format_request(changes, model.attributes)}",
        ]
        sheet = make_image_grid(
            [*squares, crop_frame(edited, inversion.frame, model.size)], captions
        )
        for path, output in zip(paths, [*squares, edited, sheet], strict=True):
            save_image(output, path)
    return inversion


def infer_original_values(model: Model, changes: dict[str, float]) -> dict[str, float]:
    """Assume that the photo lacks each added attribute, and has each removed one."""
    binary = [a for a in model.attributes if a.is_binary and a.name in changes]
    # A removed class need not be the photo's own.
    known = [a.name for a in binary if float(changes[a.name]) in ((1,) if a.category else (0, 1))]
    return {name: 1 - changes[name] for name in known}
