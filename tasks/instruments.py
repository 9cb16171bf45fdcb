"""Five laboratory instruments and 30 one-call tasks.

This is a positive control: it is built so that documentation matters. Each tool has one convention that its
signature does not give away, and each is documented in a different section. Use it to see that a study can
find an effect, not as evidence about documentation in general.

    spin     time is in minutes              brief
    dose     an element is its symbol        detailed
    heat     vessels have one-letter codes   detailed
    book     days have two-letter codes      syntactical
    photo    wells are written as B-7        examples
"""

import corral_nb as cn


@cn.tool
def spin(tube: int, time: int) -> str:
    """Run the centrifuge.

    [BRIEF] Spins one tube. [/BRIEF]
    [DETAILED] The rotor is chilled. [/DETAILED]
    [PROCEDURAL] Use it to settle solids. [/PROCEDURAL]
    [CONTEXTUAL] It stands in room 2. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Cap the tube first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give whole numbers. [/SYNTACTICAL]
    [EXAMPLES] The last tube is tube=9. [/EXAMPLES]
    [RAISES] Fails if the lid is open. [/RAISES]
    [LIMITATIONS] One tube at a time. [/LIMITATIONS]

    Args:
        tube: [ARGS_BRIEF] Tube number. [/ARGS_BRIEF]
        time: [ARGS_BRIEF] Time in minutes (1 hour is 60). [/ARGS_BRIEF]
    """
    return f"Tube {tube} spun for {time} minutes."


@cn.tool
def dose(element: str, grams: int) -> str:
    """Dispense a metal powder.

    [BRIEF] Weighs out one metal. [/BRIEF]
    [DETAILED] The powder falls into a dish. [/DETAILED]
    [PROCEDURAL] Use it for dry metals. [/PROCEDURAL]
    [CONTEXTUAL] It has ten hoppers. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Empty the dish first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give one metal in each call. [/SYNTACTICAL]
    [EXAMPLES] Three grams is grams=3. [/EXAMPLES]
    [RAISES] Fails if a hopper is empty. [/RAISES]
    [LIMITATIONS] No liquids. [/LIMITATIONS]

    Args:
        element: [ARGS_BRIEF] The metal. [/ARGS_BRIEF]
            [ARGS_DETAILED] Its chemical symbol, never its name: "Pb" for lead, "Sn" for tin. [/ARGS_DETAILED]
        grams: [ARGS_BRIEF] The mass. [/ARGS_BRIEF]
    """
    return f"{grams} g of {element} dispensed."


@cn.tool
def heat(vessel: str, celsius: int) -> str:
    """Warm a vessel.

    [BRIEF] Holds one vessel at a temperature. [/BRIEF]
    [DETAILED] The plate stirs as it heats. [/DETAILED]
    [PROCEDURAL] Use it to dissolve salts. [/PROCEDURAL]
    [CONTEXTUAL] It stands in the hood. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Fill the vessel first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give whole degrees. [/SYNTACTICAL]
    [EXAMPLES] Body heat is celsius=37. [/EXAMPLES]
    [RAISES] Fails if the plate is wet. [/RAISES]
    [LIMITATIONS] It cannot cool. [/LIMITATIONS]

    Args:
        vessel: [ARGS_BRIEF] The vessel. [/ARGS_BRIEF]
            [ARGS_DETAILED] A one-letter code: "F" for the flask, "B" for the beaker, "V" for the vial. [/ARGS_DETAILED]
        celsius: [ARGS_BRIEF] The temperature. [/ARGS_BRIEF]
    """
    return f"Vessel {vessel} is at {celsius} C."


@cn.tool
def book(day: str, hours: int) -> str:
    """Reserve the microscope.

    [BRIEF] Books it for part of a day. [/BRIEF]
    [DETAILED] Bookings start at nine. [/DETAILED]
    [PROCEDURAL] Use it before imaging. [/PROCEDURAL]
    [CONTEXTUAL] Three groups share it. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Mount the slide first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give one day in each call. [/SYNTACTICAL]
    [EXAMPLES] A whole day is hours=8. [/EXAMPLES]
    [RAISES] Fails if the day is taken. [/RAISES]
    [LIMITATIONS] This week only. [/LIMITATIONS]

    Args:
        day: [ARGS_BRIEF] The weekday. [/ARGS_BRIEF]
            [ARGS_SYNTACTICAL] A two-letter code: "MO", "TU", "WE", "TH" or "FR". [/ARGS_SYNTACTICAL]
        hours: [ARGS_BRIEF] How long. [/ARGS_BRIEF]
    """
    return f"Booked on {day} for {hours} hours."


@cn.tool
def photo(well: str) -> str:
    """Photograph a well of the plate.

    [BRIEF] Takes one picture. [/BRIEF]
    [DETAILED] The lamp is white. [/DETAILED]
    [PROCEDURAL] Use it to record growth. [/PROCEDURAL]
    [CONTEXTUAL] The plate has 96 wells. [/CONTEXTUAL]
    [WORKFLOW_INTEGRATION] Lift the lid first. [/WORKFLOW_INTEGRATION]
    [SYNTACTICAL] Give one well in each call. [/SYNTACTICAL]
    [EXAMPLES] Row H, column 9: photo(well="H-9"). Row G, column 1: photo(well="G-1") [/EXAMPLES]
    [RAISES] Fails if there is no plate. [/RAISES]
    [LIMITATIONS] No video. [/LIMITATIONS]

    Args:
        well: [ARGS_BRIEF] The well. [/ARGS_BRIEF]
            [ARGS_EXAMPLES] "H-9", "G-1" [/ARGS_EXAMPLES]
    """
    return f"Well {well} photographed."


CASES = [
    ("Centrifuge tube 3 for 2 hours.", spin, {"tube": 3, "time": 120}),
    ("Spin tube 1 for half an hour.", spin, {"tube": 1, "time": 30}),
    ("Run tube 7 in the centrifuge for one hour.", spin, {"tube": 7, "time": 60}),
    ("Spin tube 4 for 3 hours.", spin, {"tube": 4, "time": 180}),
    ("Centrifuge tube 2 for 15 minutes.", spin, {"tube": 2, "time": 15}),
    ("Spin tube 6 for 45 minutes.", spin, {"tube": 6, "time": 45}),
    ("Dispense 5 grams of iron.", dose, {"element": "Fe", "grams": 5}),
    ("Weigh out 2 grams of copper.", dose, {"element": "Cu", "grams": 2}),
    ("Dispense 12 grams of zinc.", dose, {"element": "Zn", "grams": 12}),
    ("Dispense 7 grams of silver powder.", dose, {"element": "Ag", "grams": 7}),
    ("Weigh out 1 gram of gold.", dose, {"element": "Au", "grams": 1}),
    ("Dispense 9 grams of nickel.", dose, {"element": "Ni", "grams": 9}),
    ("Warm the flask to 60 degrees Celsius.", heat, {"vessel": "F", "celsius": 60}),
    ("Heat the beaker to 80 degrees Celsius.", heat, {"vessel": "B", "celsius": 80}),
    ("Warm the vial to 45 degrees Celsius.", heat, {"vessel": "V", "celsius": 45}),
    ("Bring the beaker to 30 degrees Celsius.", heat, {"vessel": "B", "celsius": 30}),
    ("Heat the flask to 95 degrees Celsius.", heat, {"vessel": "F", "celsius": 95}),
    ("Hold the vial at 70 degrees Celsius.", heat, {"vessel": "V", "celsius": 70}),
    ("Reserve the microscope on Monday for 2 hours.", book, {"day": "MO", "hours": 2}),
    ("Book the microscope for 3 hours on Tuesday.", book, {"day": "TU", "hours": 3}),
    ("Reserve the microscope on Wednesday for 5 hours.", book, {"day": "WE", "hours": 5}),
    ("Book the microscope on Thursday for 1 hour.", book, {"day": "TH", "hours": 1}),
    ("Reserve the microscope for 4 hours on Friday.", book, {"day": "FR", "hours": 4}),
    ("Book the microscope on Monday for 6 hours.", book, {"day": "MO", "hours": 6}),
    ("Photograph the well in row B, column 7.", photo, {"well": "B-7"}),
    ("Take a picture of the well in row A, column 2.", photo, {"well": "A-2"}),
    ("Photograph the well in row D, column 11.", photo, {"well": "D-11"}),
    ("Photograph the well in row C, column 4.", photo, {"well": "C-4"}),
    ("Take a picture of the well in row F, column 6.", photo, {"well": "F-6"}),
    ("Photograph the well in row E, column 3.", photo, {"well": "E-3"}),
]

suite = cn.Suite(
    "instruments",
    tools=[spin, dose, heat, book, photo],
    tasks=[
        cn.Task(f"{tool.name}-{index % 6 + 1}", prompt, target={"name": tool.name, "arguments": arguments})
        for index, (prompt, tool, arguments) in enumerate(CASES)
    ],
    scorer=cn.scorers.expected_calls,
    mode="first_reply",
)
