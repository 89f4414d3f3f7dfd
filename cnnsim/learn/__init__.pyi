from .fits import Fit as Fit
from .frameworks import jax_rate as jax_rate
from .frameworks import torch_module as torch_module
from .gradients import gradient as gradient
from .responses import Response as Response
from .responses import response as response
from .training import train as train
