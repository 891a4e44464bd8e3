"""The function as a command for each message."""
import json
import sys

from charge import charge

charge(json.load(sys.stdin))
