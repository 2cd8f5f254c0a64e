"""The browser sessions that a reviewer ended. Every replica refuses their cookies until these expire."""

import time

from sqlalchemy import Connection, select

from eviction_planner.store.tables import sign_outs


def add(connection: Connection, session_id: str, expires_at: float) -> None:
    connection.execute(sign_outs.delete().where(sign_outs.c.expires_at < time.time()))
    connection.execute(sign_outs.insert(), {"session_id": session_id, "expires_at": expires_at})


def has(connection: Connection, session_id: str) -> bool:
    return connection.scalar(select(sign_outs.c.id).filter_by(session_id=session_id).limit(1)) is not None
