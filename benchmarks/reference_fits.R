# Fit one case for reference_fits.py, and print its figures as JSON.
# Arguments: the data's CSV file, and the case as JSON.

arguments <- commandArgs(TRUE)
case <- jsonlite::fromJSON(arguments[2])
data <- read.csv(arguments[1], colClasses = setNames(rep("character", length(case$text)), case$text))
for (name in case$text) data[[name]] <- factor(data[[name]], sort(unique(data[[name]]), method = "radix"))
formula <- as.formula(case$formula)
nodes <- switch(case$method, laplace = 1, benchmark = 100, as.integer(sub("agq:", "", case$method)))

# Each grouping factor's SDs, and then its correlations.
variances <- function(blocks, correlated = !grepl("||", case$formula, fixed = TRUE)) {
  lapply(blocks, function(v) I(c(sqrt(diag(v)), if (correlated && nrow(v) > 1) cov2cor(v)[lower.tri(v)])))
}

by_glmmTMB <- function() {
  family <- switch(case$family, negative_binomial = glmmTMB::nbinom2, gamma = Gamma, get(case$family))
  fit <- glmmTMB::glmmTMB(formula, data, family(link = case$link))
  theta <- fit$fit$par
  # nlminb stops short of the digits that the tests compare.
  for (step in 1:3) {
    hessian <- numDeriv::jacobian(fit$obj$gr, theta, method.args = list(r = 2))
    theta <- theta - solve(hessian, drop(fit$obj$gr(theta)))
  }
  loglik <- -fit$obj$fn(theta)
  report <- fit$obj$report(fit$obj$env$last.par)
  blocks <- Map(function(sd, cor) if (length(cor) > 1) cor * outer(sd, sd) else diag(sd^2, length(sd)), report$sd, report$corr)
  names(blocks) <- names(fit$modelInfo$reTrms$cond$cnms)
  fixed <- names(theta) == "beta"
  list(
    loglik = loglik, fixed = I(theta[fixed]), se = I(sqrt(diag(solve(hessian)))[fixed]),
    random = variances(blocks), last = I(exp(theta[names(theta) == "betadisp"]))
  )
}

by_lme4 <- function() {
  tight <- list(rhoend = 1e-12, maxfun = 1e5)
  if (case$family == "gaussian") {
    fit <- lme4::lmer(formula, data, REML = FALSE, control = lme4::lmerControl("bobyqa", optCtrl = tight))
  } else {
    control <- lme4::glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = tight)
    fit <- lme4::glmer(formula, data, get(case$family)(link = case$link), control, nAGQ = nodes)
  }
  # With quadrature, lme4 leaves out the saturated log likelihood.
  y <- lme4::getME(fit, "y")
  n <- weights(fit)
  saturated <- if (nodes == 1) 0 else if (case$family == "poisson") dpois(y, y, TRUE) else dbinom(round(y * n), n, y, TRUE)
  result <- list(
    loglik = c(logLik(fit)) + sum(saturated), fixed = I(lme4::fixef(fit)), se = I(sqrt(diag(as.matrix(vcov(fit))))),
    random = variances(lme4::VarCorr(fit)), last = I(if (case$family == "gaussian") sigma(fit) else numeric()),
    boundary = lme4::isSingular(fit)
  )
  if (case$profile) {
    limits <- confint(profile(fit, delta = 0.1))
    result$profile <- unname(limits[order(startsWith(rownames(limits), ".sig")), ])
  }
  result
}

by_ordinal <- function() {
  response <- all.vars(formula)[1]
  data[[response]] <- ordered(data[[response]])
  # A tighter `gradTol` spoils the numerical Hessian of a Laplace fit, by up to 5% in the SEs.
  control <- ordinal::clmm.control("ucminf")
  fit <- ordinal::clmm(formula, data, link = case$link, nAGQ = nodes, control = control)
  se <- sqrt(diag(vcov(fit)))
  list(
    loglik = fit$logLik, fixed = I(fit$beta), se = I(se[c(names(fit$beta), names(fit$alpha))]),
    random = variances(ordinal::VarCorr(fit)), last = I(fit$alpha)
  )
}

result <- get(paste0("by_", case$package))()
result$version <- packageDescription(case$package)$Version
cat(jsonlite::toJSON(result, digits = NA, auto_unbox = TRUE))
