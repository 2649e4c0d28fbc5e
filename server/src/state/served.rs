//! One version of a model, as the handlers see it.

use std::{sync::Arc, time::Duration};

use jitney_models::Model;
use jitney_protocol::oip;

use crate::{
    base::memory::Account,
    telemetry::{metrics::ModelMetrics, statistics::Statistics},
};

/// One version of a model, with what the server records about it.
pub struct ServedModel {
    pub model: Model,
    pub version: String,
    pub view: oip::View,
    pub metrics: ModelMetrics,
    pub statistics: Arc<Statistics>,
    pub account: Arc<Account>,
}

impl ServedModel {
    /// How long its own process has failed to restart.
    pub fn down_for(&self) -> Option<Duration> {
        self.model.queued()?.supervision.down_for()
    }
}
