//! The actor: one order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use leasehold::actors::{ActorType, Method, Reminder, Schedule, Turn, TurnResult};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::catalog::Catalog;

/// Adds one of a product, and replies with the order's total in cents.
pub(crate) const ADD: Method<String, u64, OrderError> = Method::new("order", "add");
/// Closes the order, and replies with its total.
pub(crate) const PLACE: Method<(), u64, OrderError> = Method::new("order", "place");

/// Why an order refuses a call. The turn is rolled back, and the caller gets this very value.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum OrderError {
    #[error("there is no product {0:?}")]
    UnknownProduct(String),
    #[error("the order has been placed")]
    AlreadyPlaced,
}

/// What is stored of an order.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    items: BTreeMap<String, u64>,
    total_cents: u64,
    is_placed: bool,
}

/// What an order has while it is active. None of it is stored, or rolled back after an error.
pub(crate) struct Order {
    /// All actors of a node share the catalog, and so its pool of connections.
    catalog: Catalog,
    /// The prices that this order has looked up. Turns never overlap, so the lock is always free.
    prices: Mutex<HashMap<String, u32>>,
}

/// Defines the type.
pub(crate) fn actor_type(catalog: Catalog) -> ActorType<Order> {
    ActorType::new("order", move |_id| Order { catalog: catalog.clone(), prices: Mutex::default() })
        .method(ADD, Order::add)
        .method(PLACE, Order::place)
        .on_reminder(Order::abandon)
}

impl Order {
    async fn add(self: Arc<Self>, turn: Turn, product: String) -> TurnResult<u64> {
        let mut order = open_order(&turn)?;
        order.total_cents += u64::from(self.price_of(&product).await?);
        *order.items.entry(product).or_default() += 1;
        turn.set("order", &order)?;
        turn.set_reminder("abandon", Schedule::due("24h"), &())?;
        Ok(order.total_cents)
    }

    async fn place(self: Arc<Self>, turn: Turn, (): ()) -> TurnResult<u64> {
        let mut order = open_order(&turn)?;
        order.is_placed = true;
        turn.set("order", &order)?;
        turn.delete_reminder("abandon")?;
        Ok(order.total_cents)
    }

    /// Deletes an order that nobody has touched for a day.
    async fn abandon(self: Arc<Self>, turn: Turn, _: Reminder) -> TurnResult {
        Ok(turn.delete_actor()?)
    }

    async fn price_of(&self, product: &str) -> TurnResult<u32> {
        let mut prices = self.prices.lock().await;
        if let Some(price) = prices.get(product) {
            return Ok(*price);
        }
        let price = self.catalog.price_of(product).await?;
        let price = price.ok_or_else(|| OrderError::UnknownProduct(product.to_owned()))?;
        prices.insert(product.to_owned(), price);
        Ok(price)
    }
}

fn open_order(turn: &Turn) -> TurnResult<Stored> {
    let order: Stored = turn.get("order")?.unwrap_or_default();
    if order.is_placed {
        return Err(OrderError::AlreadyPlaced.into());
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use leasehold::actors::{Actors, MethodError};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_order_that_was_not_placed_is_gone_after_a_day() {
        let orders = actor_type(Catalog::open().unwrap());
        let actors = Actors::in_memory([orders.into()]).await.unwrap();
        let client = actors.client();
        let tea = "tea".to_owned();
        for order in ["placed", "forgotten"] {
            assert_eq!(client.call(ADD, order, &tea).await, Ok(350));
        }
        client.call(PLACE, "placed", &()).await.unwrap();

        tokio::time::sleep(Duration::from_secs(25 * 3600)).await;
        let refusal = client.call(ADD, "placed", &tea).await;
        assert_eq!(refusal, Err(MethodError::Application(OrderError::AlreadyPlaced)));
        assert!(client.keys("order", "forgotten").await.unwrap().is_empty());
    }
}
