"""The ways to use Talaria other than an editor over ACP. No front end imports another."""
