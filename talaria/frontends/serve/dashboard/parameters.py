"""What the dashboard's requests may say."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_max_length=10_000)


class Named(Nothing):
    id: str


class Listing(Nothing):
    limit: int = Field(50, ge=1, le=10_000)


class Search(Listing):
    words: str = ""


class Turns(Listing):
    session: str = ""


class OneTurn(Named):
    turn: int = Field(ge=1)


class UsageQuery(Nothing):
    days: int = Field(30, ge=1, le=366)
    zone: str = "UTC"  # in which days begin


class Answer(Named):
    choice: Literal["once", "always", "reject"]
    reason: str = ""


class Ruling(Named):
    decision: Literal["approved", "rejected"]
