//! The page of one line or family.

use askama::Template;
use jiff::{ToSpan, civil::Date};
use poem::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    decisions::{self, Decision, History},
    lines::{Balance, select_balances},
    policy::{DAYS, Draft},
    usage,
};
use crate::{
    admin::{
        action::Action,
        chart::Chart,
        fields::Fields,
        reader::cut,
        response::explain,
        show::{Link, Meter, Units},
        visit::Visit,
    },
    error::{Error, Result},
    http::refusing,
    value::{Time, random_hex},
};

/// A family's chart and decisions are those of the lines on its page.
const MEMBERS_SHOWN: i64 = 50;
const CREDITS_SHOWN: i64 = 8;

#[derive(Deserialize)]
struct Settings {
    id: i32,
    family: Option<i32>,
    month: Date,
    today: Date,
    allowance: Option<Units>,
    month_closed: bool,
    qos_rate: Units,
    policy: Value,
    etag: String,
}

#[derive(Deserialize)]
struct Limit {
    title: String,
    used: Units,
    most: Units,
    enforced: bool,
}

impl Limit {
    fn meter(&self) -> Meter {
        Meter { used: self.used.0, total: self.most.0 }
    }
}

#[derive(Deserialize)]
struct Credit {
    seq: i64,
    kind: String,
    id: String,
    amount: Units,
    lasting: bool,
    month: Date,
    created_at: Time,
    reverted: bool,
}

#[derive(Template)]
#[template(path = "admin/pool.html")]
struct Page<'a> {
    v: &'a Visit,
    kind: &'static str,
    link: Link,
    settings: Settings,
    pool: Balance,
    family: Option<Balance>,
    members: Vec<Balance>,
    more_members: Option<String>,
    limits: Vec<Limit>,
    chart: Option<Chart>,
    history: History,
    credits: Vec<Credit>,
    older_credits: Option<i64>,
    /// Made with the form, so that sending it twice refills once.
    refill_id: String,
    draft: Draft,
    refusal: Option<String>,
}

impl Page<'_> {
    fn is_line(&self) -> bool {
        self.kind == "line"
    }

    fn is_current(&self) -> bool {
        self.settings.month == self.settings.today.first_of_month()
    }

    fn month_link(&self, months: i32) -> Link {
        self.link.clone().with("month", self.settings.month.saturating_add(months.months()).strftime("%Y-%m"))
    }

    fn refilled_since(&self, decision: &Decision) -> bool {
        self.credits
            .iter()
            .any(|credit| credit.kind == "refill" && !credit.reverted && credit.created_at > decision.occurred_at)
    }

    /// The newest decision if it was limited, or the one that was looked up.
    fn limited(&self) -> Option<&Decision> {
        let browsing = self.v.query.has("before") || self.v.query.has("limited");
        self.history.decisions.first().filter(|decision| self.is_line() && !browsing && decision.is_limited())
    }
}

pub async fn line(visit: Visit) -> Result<Response> {
    show(&visit, "line", None).await
}

pub async fn family(visit: Visit) -> Result<Response> {
    show(&visit, "family", None).await
}

/// A policy that is refused comes back as it was typed.
pub async fn save_policy(visit: Visit) -> Result<Response> {
    let line = visit.name()?;
    let draft = Draft(Fields::new(visit.form.iter().map(|(name, value)| (name.into(), value.into()))));
    let saved = async {
        let call = "weir.put_policy($1 ->> 'line', $1 -> 'policy', ARRAY[$1 ->> 'etag'])";
        let arguments = json!({"line": line, "policy": draft.policy(&visit.zone)?, "etag": draft.0.text("etag")});
        let action = Action::new(format!("Save the policy of line “{line}”"), call, arguments);
        action.reporting("result::text").run(&visit, "policy").await
    };
    match saved.await {
        // Without a fragment of its own, the browser would keep the form's and scroll past the notice.
        Ok(_) => visit.announce(
            &format!("{}#notice", Link::of("lines", &line)),
            true,
            "Done: the policy is saved, and in force.",
        ),
        Err(error) => Ok(refusing(show(&visit, "line", Some((draft, &error))).await?, &error)),
    }
}

async fn show(visit: &Visit, kind: &'static str, refused: Option<(Draft, &Error)>) -> Result<Response> {
    let (name, reader) = (visit.name()?, visit.read().await?);
    let settings = "
        SELECT p.id, p.family, m.month, weir.today(), b.allowance, b.month_closed, p.qos_rate, p.policy, weir.policy_etag(p.policy) AS etag
        FROM (SELECT weir.checked_month('month', coalesce($3, to_char(weir.today(), 'YYYY-MM'))) AS month OFFSET 0) m,
            weir.pools p, weir.pool_balance(p.id, m.month) b
        WHERE p.id = (SELECT weir.pool_id($1::text::weir.pool_kind, $2))";
    let settings: Settings = reader.row(settings, &[&kind, &name, &visit.query.optional("month")]).await?;
    let (id, month, by_id) = (settings.id, settings.month, select_balances!("weir.pools", "WHERE p.id = $2"));

    let (mut members, mut limits) = (Vec::<Balance>::new(), Vec::new());
    if kind == "family" {
        let by_family = select_balances!(
            "(SELECT * FROM weir.pools WHERE family = $2 AND name > $3 ORDER BY name LIMIT $4)",
            "ORDER BY p.name"
        );
        members = reader.rows(by_family, &[&month, &id, &visit.query.text("after"), &(MEMBERS_SHOWN + 1)]).await?;
    } else if month == settings.today.first_of_month() {
        limits = reader.rows(LIMITS, &[&id, &settings.today]).await?;
    }
    let more_members = cut(&mut members, MEMBERS_SHOWN).map(|last| last.name.clone());
    let lines: Vec<_> = if kind == "line" { vec![id] } else { members.iter().map(|member| member.id).collect() };

    let credits = "
        SELECT e.*, (SELECT true FROM weir.credit_entries r WHERE r.kind = 'revert' AND r.id = e.id) IS NOT NULL AS reverted
        FROM weir.credit_entries e WHERE pool = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3";
    let before = visit.query.parsed("credits_before")?.unwrap_or(i64::MAX);
    let mut credits: Vec<Credit> = reader.rows(credits, &[&id, &before, &(CREDITS_SHOWN + 1)]).await?;

    let refusal = refused.as_ref().map(|(_, error)| explain(error));
    let draft = match refused {
        // Having been told of the other change, the operator may replace it.
        Some((Draft(typed), error)) if error.status() == 412 => {
            let fields = typed.iter().chain([("etag", &*settings.etag)]);
            Draft(Fields::new(fields.map(|(name, value)| (name.into(), value.into()))))
        }
        Some((draft, _)) => draft,
        None => Draft::of(&settings.policy, &settings.etag, &visit.zone),
    };
    let page = Page {
        v: visit,
        kind,
        link: Link::of(if kind == "line" { "lines" } else { "families" }, &name),
        pool: reader.row(by_id, &[&month, &id]).await?,
        family: reader.optional(by_id, &[&month, &settings.family]).await?,
        chart: usage::chart(&reader, &lines, month.last_of_month().min(settings.today)).await?,
        history: decisions::history(visit, &reader, &lines).await?,
        older_credits: cut(&mut credits, CREDITS_SHOWN).map(|last| last.seq),
        refill_id: format!("admin-{}", random_hex::<6>()),
        settings,
        members,
        more_members,
        limits,
        credits,
        draft,
        refusal,
    };
    visit.page(&name, &page)
}

/// A line's limits and how much of each is used, the apps nearest to theirs first.
const LIMITS: &str = "
    WITH today AS (SELECT app, sum(individual + shared + qos + overage) AS used FROM weir.line_days($1) WHERE day = $2 GROUP BY app)
    SELECT title, coalesce(used, 0) AS used, most, s.enabled AS enforced FROM weir.pools p, LATERAL (
        SELECT 1 AS place, 'shared_limit' AS switch, 'Family share this month' AS title, (p.rules -> 'shared_limit')::bigint AS most, shared AS used
        FROM weir.pool_usage($1, weir.month_of($2)) WHERE p.family IS NOT NULL
        UNION ALL SELECT 2, 'daily_limit', 'Daily limit', (p.rules -> 'daily_limit')::bigint, sum(used) FROM today
        UNION ALL SELECT 3, 'app_daily_limit', 'Daily limit for ' || key, (value -> 'daily_limit')::bigint, used
        FROM jsonb_each(p.rules -> 'apps') LEFT JOIN today ON app = key) l
    JOIN weir.switches s ON s.name = l.switch
    WHERE p.id = $1 AND most IS NOT NULL ORDER BY place, used / nullif(most, 0) DESC NULLS LAST, title LIMIT 6";
