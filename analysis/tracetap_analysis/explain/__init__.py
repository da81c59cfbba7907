"""Why a request or a period was slow, judged from the records around it. Needs only the base install."""
