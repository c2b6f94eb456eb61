from .figure import write_figure as write_figure
from .page import Report as Report
from .tables import Table as Table
from .tables import write_csv as write_csv
