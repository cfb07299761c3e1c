-- What a pool has been given and has left. The planner inlines these, as it does those in ledger/totals.sql.

-- A pool's allowance (null if unlimited) and other credit for a month, and its lasting credit in all and by that month's end.
CREATE OR REPLACE FUNCTION weir.pool_credit(_pool integer, _month date)
RETURNS TABLE (allowance bigint, monthly bigint, lasting bigint, lasting_by_then bigint) LANGUAGE sql STABLE AS $$
    SELECT (SELECT amount FROM weir.allowances WHERE pool = _pool AND month <= _month ORDER BY month DESC LIMIT 1),
        coalesce(sum(monthly) FILTER (WHERE month = _month), 0)::bigint,
        coalesce(sum(lasting), 0)::bigint,
        coalesce(sum(lasting) FILTER (WHERE month <= _month), 0)::bigint
    FROM weir.credit_totals WHERE pool = _pool
$$;

-- What a pool holds in a month. month_left is null if it is unlimited. Any open month has all the lasting credit that is
-- left; a closed one shows what was left at its end, so that its figures never change.
CREATE OR REPLACE FUNCTION weir.pool_holdings(_pool integer, _month date)
RETURNS TABLE (
    allowance bigint, month_credit bigint, taken bigint, shared bigint, qos bigint, overage bigint,
    month_left bigint, lasting_left bigint, month_closed boolean)
LANGUAGE sql STABLE AS $$
    SELECT c.allowance, c.monthly, u.taken, u.shared, u.qos, u.overage,
        CASE WHEN c.allowance IS NOT NULL THEN greatest(c.allowance + c.monthly - u.taken + u.lasting_taken, 0) END,
        greatest(CASE WHEN s.closed THEN c.lasting_by_then - u.lasting_spent_by_then ELSE c.lasting - u.lasting_spent END, 0),
        s.closed
    FROM weir.pool_credit(_pool, _month) c, weir.pool_usage(_pool, _month) u,
        (SELECT coalesce(_month <= (SELECT closed_through FROM weir.settings WHERE only_row), false) AS closed) s
$$;

-- What a pool can spend in a month: what it holds, except that a line has nothing before its since.
CREATE OR REPLACE FUNCTION weir.pool_balance(_pool integer, _month date)
RETURNS TABLE (
    allowance bigint, month_credit bigint, taken bigint, shared bigint, qos bigint, overage bigint,
    month_left bigint, lasting_left bigint, month_closed boolean)
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p.early THEN 0 ELSE h.allowance END, h.month_credit, h.taken, h.shared, h.qos, h.overage,
        CASE WHEN p.early THEN 0 ELSE h.month_left END, CASE WHEN p.early THEN 0 ELSE h.lasting_left END, h.month_closed
    FROM weir.pool_holdings(_pool, _month) h,
        (SELECT (SELECT kind = 'line' AND _month < since FROM weir.pools WHERE id = _pool) AS early OFFSET 0) p
$$;

-- The months that the balance views list for a pool: this one, and any with usage or credit.
CREATE OR REPLACE FUNCTION weir.active_months(_pool integer) RETURNS TABLE (month date) LANGUAGE sql STABLE AS $$
    SELECT (SELECT weir.this_month())
    UNION SELECT month FROM weir.pool_months(_pool)
    UNION SELECT month FROM weir.credit_totals WHERE pool = _pool
$$;
