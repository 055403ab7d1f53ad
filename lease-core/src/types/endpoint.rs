//! The health of each of a store's endpoints.

use std::time::Duration;

use humantime::format_duration;

use super::error::{Error, Result};

/// Whether one endpoint of a store serves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointHealth {
    /// Names the endpoint, with no secret: `etcd at etcd-1:2379`.
    pub endpoint: String,
    /// Why it does not serve, if it does not.
    pub result: Result<()>,
}

impl EndpointHealth {
    /// Runs `request` for up to `limit`, and reports the outcome as the health of `endpoint`.
    pub async fn of<T>(
        endpoint: String,
        limit: Duration,
        request: impl Future<Output = Result<T>>,
    ) -> Self {
        let result = match tokio::time::timeout(limit, request).await {
            Ok(result) => result.map(drop),
            Err(_) => {
                let problem =
                    format!("{endpoint} did not answer within {}", format_duration(limit));
                Err(Error::Timeout(problem.into()))
            }
        };
        Self { endpoint, result }
    }
}
