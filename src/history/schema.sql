-- Times are microseconds since 1970. A change to this file needs a new version, and a migration.
PRAGMA user_version = 1;

CREATE TABLE connections (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    peer TEXT,
    project TEXT NOT NULL,
    service TEXT NOT NULL,
    router TEXT NOT NULL,
    is_here INTEGER NOT NULL,
    -- A connection that has left, or has had no verdict yet, has no status.
    status TEXT,
    reason TEXT,
    -- When the status last changed, and when the status or the reason did.
    since INTEGER NOT NULL,
    changed INTEGER NOT NULL
);
CREATE INDEX connections_of_router ON connections (router);

CREATE TABLE events (
    connection INTEGER NOT NULL,
    time INTEGER NOT NULL,
    -- An event that changes the status has the conditions before and after, so older events can go.
    was TEXT,
    becomes TEXT,
    kind TEXT NOT NULL,
    status TEXT,
    reason TEXT,
    detail TEXT NOT NULL,
    PRIMARY KEY (connection, time)
) WITHOUT ROWID;

-- Nearly all events are rekeys. Apart from the others they take little room, and slow no summary down.
CREATE TABLE rekeys (
    connection INTEGER NOT NULL,
    time INTEGER NOT NULL,
    is_ike INTEGER NOT NULL,
    PRIMARY KEY (connection, time, is_ike)
) WITHOUT ROWID;

CREATE TABLE messages (
    connection INTEGER NOT NULL,
    time INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (connection, time)
) WITHOUT ROWID;

-- Events before the horizon have been deleted, and the agent was last known to watch at last_watched.
CREATE TABLE marks (horizon INTEGER NOT NULL, last_watched INTEGER NOT NULL);
INSERT INTO marks VALUES (0, 0);
