# Prints lme4's fit of the first REPEATS repeats as JSON. Usage: Rscript mixed.R STUDY.csv REPEATS
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
repeats <- as.integer(arguments[2])
runs <- read.csv(arguments[1])
runs <- runs[runs$repeat. <= repeats, ]
runs$vendor <- substr(runs$cell, 1, 1)
runs$native <- as.integer(endsWith(runs$cell, "native"))

formula <- solved ~ 0 + vendor + vendor:native + (1 | task)
if (repeats > 1) formula <- update(formula, . ~ . + (1 | task:cell))
# The default inner tolerance moves the estimates in the third digit.
fit <- glmer(formula, runs, binomial, control = glmerControl("bobyqa", tolPwrss = 1e-12))

effects <- fixef(fit)
covariance <- as.matrix(vcov(fit))
spreads <- sapply(VarCorr(fit), attr, "stddev", USE.NAMES = FALSE)
names(spreads) <- ifelse(names(VarCorr(fit)) == "task", "task_sd", "task_by_cell_sd")
gap <- c(0, 0, 1, -1)
wald <- sum(gap * effects) / sqrt(drop(gap %*% covariance %*% gap))
vendors <- sprintf(
  '{"neutral_log_odds": %.6f, "native": {"value": %.6f}, "model_error": %.6f}',
  effects[1:2], effects[3:4], sqrt(diag(covariance))[3:4]
)
cat(sprintf(
  '{"version": "%s", "interaction_p": %.6f, "fit": {%s, "vendors": [%s]}}\n',
  packageVersion("lme4"), 2 * pt(-abs(wald), length(unique(runs$task)) - 1),
  toString(sprintf('"%s": %.6f', names(spreads), spreads)), toString(vendors)
))
