from .edges import edge_map as edge_map
from .settling import Settling as Settling
from .settling import settling_time as settling_time
from .verdicts import Stability as Stability
from .verdicts import stability as stability
