"""What each team or client used: requests, tokens, engine time and cost."""

from tracetap_analysis.usage.prices import Prices
from tracetap_analysis.usage.report import usage_report
from tracetap_analysis.usage.totals import UsageTotals, total_usage

__all__ = ["Prices", "UsageTotals", "total_usage", "usage_report"]
