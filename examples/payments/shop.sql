CREATE TABLE accounts (id text PRIMARY KEY, cents bigint NOT NULL);
