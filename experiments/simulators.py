"""Standard test functions for emulators. Each takes rows on the unit cube."""

import numpy as np
from scipy.special import ndtr


def _scaled(x: np.ndarray, *bounds: tuple[float, float]) -> np.ndarray:
    low, high = np.transpose(bounds)
    return (low + (high - low) * x).T


def borehole(x: np.ndarray, factor: float = 2 * np.pi, offset: float = 1.0) -> np.ndarray:
    ranges = (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680)
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = _scaled(x, *ranges, (9855, 12_045))
    log = np.log(reach / radius)
    resistance = offset + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
    return factor * upper * (upper_head - lower_head) / (log * resistance)


def piston(x: np.ndarray) -> np.ndarray:
    ranges = (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90_000, 110_000), (290, 296), (340, 360)
    mass, area, start, spring, pressure, ambient, filling = _scaled(x, *ranges)
    force, gas = pressure * area + 19.62 * mass - spring * start / area, pressure * start / filling * ambient
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def ishigami(x: np.ndarray) -> np.ndarray:
    a, b, c = np.pi * (2 * x.T - 1)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def higdon(x: np.ndarray) -> np.ndarray:
    """Waves, and then a straight line (Gramacy and Lee 2008)."""
    t = 20 * x[:, 0]
    return np.where(t < 10, np.sin(np.pi * t / 5) + 0.2 * np.cos(4 * np.pi * t / 5), t / 10 - 1)


def genz_discontinuous(x: np.ndarray) -> np.ndarray:
    return np.where((x[:, 0] > 0.6) | (x[:, 1] > 0.7), 0, np.exp(x.sum(axis=1)))


def plateau(x: np.ndarray) -> np.ndarray:
    """Two flats, and a steep drop between them (Booth et al. 2023)."""
    return 2 * ndtr(np.sqrt(2) * (-4 - 3 * np.sum(4 * x - 2, axis=1))) - 1


def snap_through(x: np.ndarray) -> np.ndarray:
    """The peak travel of a damped two-well oscillator under a step load. Past a threshold it snaps through."""
    load, damping, stiffness = _scaled(x, (0.1, 0.5), (0.05, 0.6), (0.8, 1.3))
    place, speed, peak = -np.ones(len(x)), np.zeros(len(x)), np.zeros(len(x))
    for _ in range(3000):
        speed += 0.01 * (load - damping * speed + stiffness * (place - place**3))
        place += 0.01 * speed
        peak = np.maximum(peak, place + 1)
    return peak


def currin(x: np.ndarray) -> np.ndarray:
    ratio = np.polyval([2300, 1900, 2092, 60], x[:, 0]) / np.polyval([100, 500, 4, 20], x[:, 0])
    return (1 - np.exp(-0.5 / np.maximum(x[:, 1], 1e-12))) * ratio


def cheap_currin(x: np.ndarray) -> np.ndarray:
    return np.mean([currin(x + np.array([a, b])) for a in (-0.05, 0.05) for b in (-0.05, 0.05)], axis=0)


def park(x: np.ndarray) -> np.ndarray:
    a, b, c, d = x.T
    return (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))


def cheap_park(x: np.ndarray) -> np.ndarray:
    return (1 + np.sin(x[:, 0]) / 10) * park(x) - 2 * x[:, 0] + x[:, 1] ** 2 + x[:, 2] ** 2 + 0.5


def branin(x: np.ndarray, level: int) -> np.ndarray:
    """Levels 0 to 2, of Perdikaris et al. (2017)."""

    def high(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (b - 1.275 * a**2 / np.pi**2 + 5 * a / np.pi - 6) ** 2 + (10 - 5 / (4 * np.pi)) * np.cos(a) + 10

    def medium(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return 10 * np.sqrt(high(a - 2, b - 2)) + 2 * (a - 0.5) - 3 * (3 * b - 1) - 1

    a, b = _scaled(x, (-5, 10), (0, 15))
    return (medium(1.2 * (a + 2), 1.2 * (b + 2)) - 3 * b + 1, medium(a, b), high(a, b))[level]


def hartmann(x: np.ndarray, level: int) -> np.ndarray:
    steepness = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    heights = np.array([1, 1.2, 3, 3.2]) + (2 - level) * np.array([0.01, -0.01, -0.1, 0.1])
    return np.exp(-np.sum(steepness * (x[:, None] - centres) ** 2, axis=2)) @ heights


def ringing(x: np.ndarray, n_values: int = 200) -> np.ndarray:
    """A damped oscillator's response to a step, as a curve in time."""
    frequency, damping, gain = _scaled(x, (1, 2.5), (0.1, 0.5), (0.5, 1.5))[..., None]
    t = np.linspace(0.05, 10, n_values)
    return gain * (1 - np.exp(-damping * frequency * t) * np.cos(frequency * np.sqrt(1 - damping**2) * t))
