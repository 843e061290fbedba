from .._training.train import run

__all__ = ["run"]
