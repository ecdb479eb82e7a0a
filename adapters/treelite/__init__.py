"""treelite: models, checkpoints, and the legacy XGBoost binaries that it still opens."""

from debias.adapters.adapter import Adapter
from debias.adapters.treelite import models, writer

ADAPTER = Adapter(
    "treelite",
    models.read,
    files=(
        (models.is_legacy_xgboost, models.read_legacy_xgboost),
        (models.is_checkpoint, models.read_checkpoint),
    ),
    exports=(writer.CHECKPOINT,),
)
