"""R: tree, rpart, randomForest, ranger and caret, from files that saveRDS or save wrote."""

from debias.adapters.adapter import Adapter
from debias.adapters.r import files

ADAPTER = Adapter("r", files=((files.is_r_file, files.read),))
