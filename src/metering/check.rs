//! Checks: what a decision would answer, with no lock taken and nothing written to either store.
//!
//! While a turn is in flight, Redis holds a head that Postgres has yet to commit. Postgres then answers alone.

use super::{
    Engine, Item, Outcome,
    book::Book,
    state::{Pools, State, Subjects},
};
use crate::{error::Result, store::BEGIN_SNAPSHOT};

pub async fn run(engine: &Engine, items: &[Item]) -> Result<Vec<Outcome>> {
    let subjects = Subjects::of(items, None);
    let params = subjects.params();
    let [state, stored] = Subjects::statements(&params);
    let opening = [(BEGIN_SNAPSHOT, &[][..]), state, stored];
    let connection = engine.checks.connection().await?;
    let results = connection.pipeline(&opening).await?;
    let state = State::read(engine, &connection, &subjects, items, &results[1..]).await?;

    let mut book = Book::new(&state);
    let routed = || items.iter().zip(&state.routes).map(|(item, route)| Some((&item.request, (*route)?)));
    let needs: Vec<_> = routed().map(|item| item.and_then(|(request, route)| book.need(request, route))).collect();
    let wanted = Vec::from_iter(needs.iter().flatten().copied());
    let mut cached = Pools::cached(engine, &state, &subjects, &wanted, &mut []).await;
    // No lock keeps the two stores still, so a request takes both of its pools from the same one.
    let unmet: Vec<_> =
        needs.into_iter().map(|need| need.filter(|need| cached.lacking(need).next().is_some())).collect();
    let mut loaded = Pools::default();
    loaded.complete(engine, &connection, &Vec::from_iter(unmet.iter().flatten().copied())).await?;
    connection.commit().await?;

    let answer = |(item, unmet): (Option<_>, &Option<_>)| {
        let (request, route) = item?;
        Some(book.answer(if unmet.is_some() { &mut loaded } else { &mut cached }, request, route))
    };
    Ok(routed().zip(&unmet).map(answer).collect())
}
