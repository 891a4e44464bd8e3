CREATE TABLE receipts (
  position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  account text NOT NULL,
  payment_id text NOT NULL,
  balance bigint NOT NULL
);
