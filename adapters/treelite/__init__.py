"""treelite: models and checkpoints."""

from debias.adapters.adapter import Adapter
from debias.adapters.treelite import models, writer

ADAPTER = Adapter(
    "treelite",
    models.read,
    files=((models.is_checkpoint, models.read_checkpoint),),
    exports=(writer.CHECKPOINT,),
)
