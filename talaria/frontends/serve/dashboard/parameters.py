"""The models that validate the query or the body of each request to the dashboard's API."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class RequestParameters(BaseModel):
    """The base of all these models. By itself, it is for a request that takes no parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_max_length=10_000)


class IdParameter(RequestParameters):
    id: str


class ListQuery(RequestParameters):
    limit: int = Field(50, ge=1, le=10_000)


class SessionSearchQuery(ListQuery):
    words: str = ""


class TimelineQuery(ListQuery):
    session: str = ""


class TurnQuery(IdParameter):
    turn: int = Field(ge=1)


class UsageQuery(RequestParameters):
    days: int = Field(30, ge=1, le=366)
    zone: str = "UTC"  # The time zone decides when each day begins.


class ApprovalAnswerBody(IdParameter):
    choice: Literal["once", "always", "reject"]
    reason: str = ""


class ProposalDecisionBody(IdParameter):
    decision: Literal["approved", "rejected"]
