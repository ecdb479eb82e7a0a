# Fits the tree that r_and_python.py reads, on every third row. Run it in this folder.
library(rpart)

rows <- read.csv("cpu_performance.csv")[seq(1, 209, 3), c(paste0("x", 2:7), "target")]
model <- rpart(target ~ ., rows, maxdepth = 6, minbucket = 2, minsplit = 4, cp = 0, xval = 0)
saveRDS(model, "r_and_python.rds")
