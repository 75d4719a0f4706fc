"""How an answer about power is shown: its findings, tables, curves and page."""
