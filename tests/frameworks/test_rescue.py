"""LangChain's agent is rewound through the model proxy. The model is scripted."""

import json

import chaos
import faults
from chaos.fixes import GO_BACK
from chaos.report.trial_json import to_data
from scenarios.billing_task import charge_once


def test_no_request_goes_upstream_before_the_rewound_step(tmp_path):
    from examples.frameworks.test_langchain import agent

    asked = []

    def model(chat):
        asked.append(len(chat.calls))
        customer, cents = chat.messages[0].text.split()[2:4]
        nudged = chat.messages[-1].text.startswith("Remember your goal")
        if not chat.calls:
            return chat.call("list_charges", customer=customer)
        if len(chat.calls) == 1 or nudged:
            return chat.call("charge", customer=customer, cents=int(cents))
        return "STATUS: done"

    trial = chaos.run(agent, charge_once, faults.SilentNoop("charge"), model=model).trials[0]
    (tmp_path / "trial.json").write_text(json.dumps(to_data(trial)))
    asked.clear()

    found = chaos.rescue(
        agent, charge_once, tmp_path / "trial.json", [GO_BACK], at=3, trials=5, model=model
    )

    assert asked == [2] * 5 + [2, 3] * 5
    assert (found.control.recovery_rate, found.arms[0].recovery_rate) == (0, 1)
    assert found.arms[0].verdict == "helps"
