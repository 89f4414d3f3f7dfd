from .edges import edge_map as edge_map
from .settling import Settling as Settling
from .settling import settling_time as settling_time
from .verdicts import Stability as Stability
from .verdicts import stability as stability
from .response import SmallSignal as SmallSignal
from .response import small_signal as small_signal
