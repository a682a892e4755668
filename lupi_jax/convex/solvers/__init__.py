"""Two JAX solvers and one certificate, for problems made of a design, a loss and a penalty."""
