"""`./dev demo`: invoices get through an integrator's maintenance window, each exactly once."""
