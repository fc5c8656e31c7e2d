"""From CasADi expressions to vector machine code. It knows nothing of flight."""
