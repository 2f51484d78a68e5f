"""Launches and ends processes. No other part of Talaria starts one."""
