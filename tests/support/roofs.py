"""Simulated houses with known roofs, sampled as an airborne scanner would."""

from dataclasses import dataclass

import numpy as np
import shapely

EAVES_Z = 5.0
FACE_COUNTS = {"flat": 6, "shed": 6, "gabled": 7, "hipped": 9}


@dataclass(frozen=True)
class House:
    roof_type: str
    length: float = 13
    width: float = 9
    pitch_degrees: float = 35
    # Counterclockwise from the x axis to the ridge.
    rotation_degrees: float = 0

    @property
    def footprint(self):
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [self.length / 2, self.width / 2]
        return shapely.Polygon(corners @ self._rotation)

    @property
    def volume(self):
        samples = (np.mgrid[:400, :400].reshape(2, -1).T / 400 + 1 / 800 - 0.5) * [self.length, self.width]
        return self.compute_roof_z(samples @ self._rotation).mean() * self.length * self.width

    @property
    def _rotation(self):
        angle = np.radians(self.rotation_degrees)
        return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def compute_roof_z(self, coordinates):
        """Return the roof's elevation above `coordinates`, or 0 outside the footprint."""
        x, y = (coordinates @ self._rotation.T).T
        end_distances = self.length / 2 - np.abs(x)
        side_distances = self.width / 2 - np.abs(y)
        runs = {
            "flat": 0 * x,
            "shed": (y + self.width / 2) / 2,
            "gabled": side_distances,
            "hipped": np.minimum(end_distances, side_distances),
        }
        z = EAVES_Z + runs[self.roof_type] * np.tan(np.radians(self.pitch_degrees))
        return np.where(np.minimum(end_distances, side_distances) >= 0, z, 0)

    def scan(self, rng, density, *, noise=0.04, has_clutter=False):
        """Return points within the footprint. The clutter is a chimney, an overhanging tree and a facade."""
        size = np.array([self.length, self.width])
        local = rng.uniform(-0.5, 0.5, (round(density * size.prod()), 2)) * size
        z = self.compute_roof_z(local @ self._rotation)
        if has_clutter:
            is_chimney = (np.abs(local - [1, 1.5]) < 0.45).all(axis=1)
            z[is_chimney] = z.max() + 0.5
            is_crown = (np.linalg.norm(local - size / 2, axis=1) < 3.5) & (rng.random(len(z)) < 0.6)
            z[is_crown] += rng.uniform(1, 5, is_crown.sum())
            facade_count = round(density * self.length / 2)
            facade = rng.uniform([-self.length / 2, 0.01, 1], [self.length / 2, 0.08, EAVES_Z], (facade_count, 3))
            local = np.concatenate([local, facade[:, :2] - [0, self.width / 2]])
            z = np.concatenate([z, facade[:, 2]])
        return np.column_stack([local @ self._rotation, z + rng.normal(0, noise, len(z))])


def create_random_house(rng, roof_type):
    return House(roof_type, rng.uniform(12, 18), rng.uniform(8, 11), rng.uniform(20, 50), rng.uniform(0, 360))
