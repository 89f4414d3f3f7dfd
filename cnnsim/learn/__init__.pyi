from .fits import Fit as Fit
from .gradients import gradient as gradient
from .responses import Response as Response
from .responses import response as response
from .training import train as train
