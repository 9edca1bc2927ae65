"""The serial link to the arm: protocol, dialects, simulated controller and firmware."""
